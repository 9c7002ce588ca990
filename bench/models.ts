import { existsSync, mkdirSync, renameSync } from "node:fs";
import { join } from "node:path";
import { hubSettings } from "../shared/checkpoint/hub-settings.js";
import { type OpenModel, openModel } from "../shared/checkpoint/open-model.js";
import { PARTIAL_SUFFIX } from "../shared/write-atomically.js";
import { CACHE } from "./processes.js";
import {
  GPT_OSS_20B,
  LLAMA3_8B,
  LLAMA3_8B_WHOLE,
  QWEN3_0_6B,
  QWEN3_30B_A3B,
  QWEN35_9B,
  QWEN35_35B_A3B,
  writeSyntheticModel,
} from "./synthetic-model.js";

/** Random weights in these shapes. */
const SHAPES = new Map<string, Record<string, unknown>>([
  ["llama-8b-shape", LLAMA3_8B],
  ["llama-8b-whole", LLAMA3_8B_WHOLE],
  ["qwen3-30b-a3b-shape", QWEN3_30B_A3B],
  ["qwen3-0.6b-shape", QWEN3_0_6B],
  ["qwen3.5-9b-shape", QWEN35_9B],
  ["qwen3.5-35b-a3b-shape", QWEN35_35B_A3B],
  ["gpt-oss-20b-shape", GPT_OSS_20B],
]);

const REAL_MODELS = new Map([
  ["smollm2-360m", "HuggingFaceTB/SmolLM2-360M-Instruct"],
  ["smollm2-1.7b", "HuggingFaceTB/SmolLM2-1.7B-Instruct"],
]);

export const MODEL_NAMES = [...SHAPES.keys(), ...REAL_MODELS.keys()];

/** The path of a file or folder that benchmarks keep between runs. */
export async function madeOnce(name: string, write: (path: string) => Promise<unknown>): Promise<string> {
  const path = join(CACHE, "bench", name);
  if (!existsSync(path)) {
    mkdirSync(join(CACHE, "bench"), { recursive: true });
    await write(path + PARTIAL_SUFFIX);
    renameSync(path + PARTIAL_SUFFIX, path);
  }
  return path;
}

/** What to pass to `ringlet` for a model that the benchmark was asked for. */
export async function referenceFor(name: string): Promise<string> {
  const config = SHAPES.get(name);
  if (!config) return REAL_MODELS.get(name) ?? name;
  return madeOnce(name, (folder) => writeSyntheticModel(folder, config));
}

export function open(reference: string): Promise<OpenModel> {
  return openModel(reference, { cacheDir: CACHE, hub: hubSettings(process.env) });
}
