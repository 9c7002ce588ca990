// The folder that a run is saved in: PEFT's two files, and a checkpoint. The checkpoint is one line of JSON
// and then the gateway's state file, so that a single rename replaces both.
import { readdir, readFile, rm, stat } from "node:fs/promises";
import { join } from "node:path";
import { crc32 } from "node:zlib";
import { z } from "zod";
import { CONFIG_FILE, WEIGHTS_FILE } from "../../shared/adapters/peft-files.js";
import { codeOf, invalid, messageOf, parseAs, parseJsonAs, RingletError } from "../../shared/errors.js";
import { quote } from "../../shared/format.js";
import { STATE_FILE } from "../../shared/training/views.js";
import { PARTIAL_SUFFIX, writeAtomically } from "../../shared/write-atomically.js";

const CHECKPOINT_FILE = "ringlet-checkpoint";
const VERSION = 1;
export const FOLDER_TAKEN = "folder_taken";

const progressSchema = z.object({
  step: z.int().min(0),
  /** The base's name and fingerprint, and the examples' digest. */
  model: z.string(),
  fingerprint: z.string(),
  digest: z.string(),
  stateVersion: z.int(),
  recipe: z.object({ epochs: z.int(), lr: z.number(), rank: z.int(), batchSize: z.int() }),
});
export type Progress = z.infer<typeof progressSchema>;

export interface Checkpoint extends Progress {
  readonly state: Buffer;
}

/** Left by a writer that was killed. */
function isOwnLeftover(name: string): boolean {
  return (
    name.endsWith(PARTIAL_SUFFIX) &&
    [CHECKPOINT_FILE, CONFIG_FILE, WEIGHTS_FILE].some((file) => name.startsWith(`${file}.`))
  );
}

async function readCheckpoint(path: string): Promise<Checkpoint> {
  const bytes = await readFile(path).catch((error) =>
    Promise.reject(invalid(`cannot read ${path}: ${messageOf(error)}`)),
  );
  const lineEnd = bytes.indexOf("\n");
  const header = parseJsonAs(
    z.looseObject({ version: z.int() }),
    bytes.toString("utf8", 0, Math.max(0, lineEnd)),
    path,
  );
  if (header.version > VERSION) throw invalid(`${path} was written by a newer version of Ringlet; upgrade`);
  const state = bytes.subarray(lineEnd + 1);
  if (header.crc32 !== crc32(state)) throw invalid(`${path} is damaged`);
  return { ...parseAs(progressSchema, header, path), state };
}

export class OutFolder {
  /** When the checkpoint that this process last saw was written. */
  private writtenAt: bigint | undefined;
  private readonly checkpointPath: string;

  constructor(private readonly folder: string) {
    this.checkpointPath = join(folder, CHECKPOINT_FILE);
  }

  /** Throws unless the folder may be written to. Returns the checkpoint to go on from, with `resume`. */
  async open(resume: boolean): Promise<Checkpoint | undefined> {
    const { folder } = this;
    const names = await readdir(folder).catch((error): string[] => {
      if (codeOf(error) === "ENOENT") return [];
      throw invalid(`cannot use --out ${folder}: ${messageOf(error)}`);
    });
    this.writtenAt = await this.lastWrite();
    const checkpoint = names.includes(CHECKPOINT_FILE) ? await readCheckpoint(this.checkpointPath) : undefined;
    const other = names.find((name) => !isOwnLeftover(name) && name !== ".DS_Store");
    if (!checkpoint && other)
      throw invalid(`${folder} holds something else, such as ${quote(other)}; give --out a new or empty folder`);
    if (resume && !checkpoint) throw invalid(`${folder} holds no run to resume; leave out --resume to start one`);
    if (!resume && checkpoint && checkpoint.step > 0) {
      throw invalid(
        `${folder} holds an earlier run, at step ${checkpoint.step}; add --resume to go on with it, or give --out another folder`,
      );
    }
    for (const name of names.filter(isOwnLeftover)) await rm(join(folder, name));
    return resume ? checkpoint : undefined;
  }

  /** The checkpoint goes first, since it is what marks the folder as a run's. */
  async write(progress: Progress, files: Readonly<Record<string, Buffer>>): Promise<void> {
    const { folder } = this;
    const writtenAt = await this.lastWrite();
    if (writtenAt !== undefined && writtenAt !== this.writtenAt)
      throw invalid(`another run has written to ${folder}; give each its own --out`, { code: FOLDER_TAKEN });
    const state = files[STATE_FILE];
    const header = Buffer.from(`${JSON.stringify({ version: VERSION, ...progress, crc32: crc32(state) })}\n`);
    try {
      await writeAtomically(this.checkpointPath, [header, state]);
      this.writtenAt = await this.lastWrite();
      for (const file of [CONFIG_FILE, WEIGHTS_FILE]) await writeAtomically(join(folder, file), files[file]);
    } catch (error) {
      throw new RingletError("failed", `cannot write to ${folder}: ${messageOf(error)}`);
    }
  }

  private async lastWrite(): Promise<bigint | undefined> {
    return (await stat(this.checkpointPath, { bigint: true }).catch(() => undefined))?.mtimeNs;
  }
}
