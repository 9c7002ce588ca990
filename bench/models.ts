import { existsSync } from "node:fs";
import { join } from "node:path";
import { hubSettings } from "../shared/checkpoint/hub-settings.js";
import { type OpenModel, openModel } from "../shared/checkpoint/open-model.js";
import { CACHE } from "./processes.js";
import { QWEN3_0_6B, writeSyntheticModel } from "./synthetic-model.js";

export const QWEN3_SHAPE = "qwen3-0.6b-shape";

/** What to pass to `ringlet` for a model that the benchmark was asked for. */
export async function referenceFor(name: string): Promise<string> {
  if (name !== QWEN3_SHAPE) return name;
  const folder = join(CACHE, "bench", name);
  if (!existsSync(join(folder, "model.safetensors"))) await writeSyntheticModel(folder, QWEN3_0_6B);
  return folder;
}

export function open(reference: string): Promise<OpenModel> {
  return openModel(reference, { cacheDir: CACHE, hub: hubSettings(process.env) });
}
