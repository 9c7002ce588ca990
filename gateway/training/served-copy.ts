// The gateway's own copy of a trained adapter. In a state folder it stays, for a restart to serve.
import { randomUUID } from "node:crypto";
import { readdir, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { CONFIG_FILE, WEIGHTS_FILE } from "../../shared/adapters/peft-files.js";
import { fingerprintOf } from "../../shared/checkpoint/opened.js";
import { messageOf, RingletError } from "../../shared/errors.js";
import { writeAtomically } from "../../shared/write-atomically.js";

function remove(folder: string): Promise<void> {
  return rm(folder, { recursive: true, force: true });
}

/** The name's earlier copy goes only once `serve` has succeeded. `trainedOn` is what the hub or the disk calls the base. */
export async function withServedCopy(
  files: Readonly<Record<string, Buffer>>,
  trainedOn: string,
  name: string,
  stateDir: string | undefined,
  serve: (folder: string) => Promise<void>,
): Promise<void> {
  const own = `trained-${randomUUID()}`;
  const parent = stateDir ? join(stateDir, "adapters", fingerprintOf(name)) : tmpdir();
  const folder = join(parent, own);
  const config = JSON.stringify({ ...JSON.parse(files[CONFIG_FILE].toString()), ringlet_trained_on: trainedOn });
  try {
    for (const [file, data] of Object.entries({ [WEIGHTS_FILE]: files[WEIGHTS_FILE], [CONFIG_FILE]: config })) {
      await writeAtomically(join(folder, file), data).catch((error) => {
        throw new RingletError("failed", `cannot write to ${folder}: ${messageOf(error)}`);
      });
    }
    await serve(folder);
  } catch (error) {
    await remove(folder).catch(() => {});
    throw error;
  }
  const unused = stateDir ? (await readdir(parent)).filter((other) => other !== own) : [own];
  for (const each of unused) await remove(join(parent, each));
}
