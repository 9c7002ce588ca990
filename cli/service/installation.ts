// A service's files on this machine, and the commands that make its manager take them up or let them go.
import { spawnSync } from "node:child_process";
import { readFile, rm } from "node:fs/promises";
import { userInfo } from "node:os";
import { basename, dirname, join, resolve } from "node:path";
import envPaths from "env-paths";
import { codeOf, invalid, messageOf, RingletError } from "../../shared/errors.js";
import { writeAtomically } from "../../shared/write-atomically.js";
import { MARK, type ServiceId, type ServiceManager, type Step } from "./service.js";

const FOLDERS = envPaths("ringlet", { suffix: "" });

export const isRoot = (): boolean => userInfo().uid === 0;

function argvOf({ argv, needsRoot }: Step): readonly string[] {
  return needsRoot && !isRoot() ? ["sudo", ...argv] : argv;
}

/** As it would be typed at a shell. */
export function formatStep(step: Step): string {
  const words = argvOf(step).map((word) =>
    /^[\w@+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`,
  );
  return words.join(" ") + (step.mayFail ? " || true" : "");
}

/** The commands get the terminal, since sudo and systemctl may ask for a password. */
export function runSteps(steps: readonly Step[]): void {
  for (const [index, step] of steps.entries()) {
    const [program, ...args] = argvOf(step);
    const { error, status, signal } = spawnSync(program, args, { stdio: step.mayFail ? "ignore" : "inherit" });
    if (!error && (status === 0 || step.mayFail)) continue;
    const cause =
      codeOf(error) === "ENOENT" ? `there is no ${program}` : (error?.message ?? signal ?? `status ${status}`);
    const rest = steps.slice(index).map(formatStep).join("; ");
    throw new RingletError("failed", `${program} failed (${cause}); what is left to run: ${rest}`);
  }
}

/** The mode is set as the file is made, so that no one can open it first. */
async function replaceFile(path: string, content: string, mode: number): Promise<void> {
  try {
    await writeAtomically(path, content, mode);
  } catch (error) {
    throw new RingletError("failed", `cannot write ${path}: ${messageOf(error)}`);
  }
}

/** Whether there is a unit at `path`. Throws if it is not Ringlet's. */
async function holdsOwnUnit(path: string): Promise<boolean> {
  const unit = await readFile(path, "utf8").catch((error) => {
    if (codeOf(error) === "ENOENT") return undefined;
    throw new RingletError("failed", `cannot read ${path}: ${messageOf(error)}`);
  });
  if (unit?.includes(MARK) === false) throw invalid(`${path} was not written by Ringlet; choose another --name`);
  return unit !== undefined;
}

export class Installation {
  /** Where the unit is written. Where that is not the manager's own folder, a step copies it there. */
  readonly unitFile: string;
  readonly secretsFile: string;
  readonly stateDir: string;
  private readonly managedFile: string;

  /** With `folder`, nothing outside it is written. */
  constructor(
    readonly manager: ServiceManager,
    readonly id: ServiceId,
    folder: string | undefined,
  ) {
    const ownFolder = resolve(folder ?? FOLDERS.config);
    const direct = folder === undefined && (id.scope === "user" || isRoot());
    this.managedFile = manager.unitPath(id);
    this.unitFile = direct ? this.managedFile : join(ownFolder, basename(this.managedFile));
    this.secretsFile = join(ownFolder, `${id.name}.env`);
    this.stateDir = resolve(FOLDERS.data, id.name);
  }

  /** Returns the steps that start the service. */
  async write(unit: string, secrets: string): Promise<Step[]> {
    for (const path of [this.managedFile, this.unitFile]) await holdsOwnUnit(path);
    if (secrets) await replaceFile(this.secretsFile, secrets, 0o600);
    await replaceFile(this.unitFile, unit, 0o644);
    if (!secrets) await rm(this.secretsFile, { force: true });
    const copy = [
      ["mkdir", "-p", dirname(this.managedFile)],
      ["install", "-m", "644", this.unitFile, this.managedFile],
    ];
    return [...this.stepsForCopy(copy), ...this.manager.startSteps(this.id)];
  }

  /** The steps to run before `remove`. */
  async stopSteps(): Promise<Step[]> {
    if (!(await holdsOwnUnit(this.unitFile))) throw invalid(`there is no service at ${this.unitFile}`);
    return [...this.manager.stopSteps(this.id), ...this.stepsForCopy([["rm", "-f", this.managedFile]])];
  }

  async remove(): Promise<void> {
    for (const path of [this.unitFile, this.secretsFile]) await rm(path, { force: true });
  }

  private stepsForCopy(commands: readonly string[][]): Step[] {
    if (this.unitFile === this.managedFile) return [];
    return commands.map((argv) => ({ argv, needsRoot: this.id.scope === "system" }));
  }
}
