// Which of a model's files hold its weights.
import { z } from "zod";
import { invalid, parsePythonJsonAs } from "../errors.js";
import { fileNameSchema } from "./location.js";

export const SINGLE_FILE = "model.safetensors";
export const INDEX_FILE = "model.safetensors.index.json";

const MAX_WEIGHT_FILES = 1024;
const SHARD_NAME = /^(.*?)(\d+)-of-(\d+)(.*)$/;

const indexSchema = z.object({ weight_map: z.record(z.string(), fileNameSchema) });

export function filesInIndex(index: string): string[] {
  const files = new Set(Object.values(parsePythonJsonAs(indexSchema, index, INDEX_FILE).weight_map));
  if (files.size > MAX_WEIGHT_FILES) throw invalid(`${INDEX_FILE} names more than ${MAX_WEIGHT_FILES} files`);
  return [...files];
}

/** Every shard of the set that `shard` belongs to, so that a missing one can be named. */
function setOf(shard: string, present: readonly string[]): string[] {
  const [, before, number, count, after] = SHARD_NAME.exec(shard) ?? [];
  if (Number(count) > MAX_WEIGHT_FILES) throw invalid(`${shard} is one of more than ${MAX_WEIGHT_FILES} files`);
  const nameOf = (index: number): string =>
    `${before}${String(index).padStart(number.length, "0")}-of-${count}${after}`;
  // Some exporters count from 0, and of those some give the last number in place of the count.
  const first = present.includes(nameOf(0)) ? 0 : 1;
  const last = first === 0 && !present.includes(nameOf(Number(count))) ? Number(count) - 1 : Number(count);
  return Array.from({ length: last - first + 1 }, (_, index) => nameOf(first + index));
}

/** For a model with no index: its numbered shards if it has any, and otherwise all its safetensors. */
export function filesWithoutIndex(names: readonly string[]): string[] {
  const candidates = names
    .filter((name) => name.endsWith(".safetensors") && !name.includes("/") && fileNameSchema.safeParse(name).success)
    // A LoRA adapter, and Mistral's second copy of the weights under other names.
    .filter((name) => !/^(adapter_model|consolidated)\b/.test(name))
    .sort();
  if (candidates.length > MAX_WEIGHT_FILES) throw invalid(`it has more than ${MAX_WEIGHT_FILES} safetensors files`);
  const shards = candidates.filter((name) => SHARD_NAME.test(name));
  if (shards.length === 0) return candidates;
  const set = setOf(shards[0], shards);
  const other = shards.find((name) => !set.includes(name));
  if (other)
    throw invalid(`${shards[0]} and ${other} are of different sets of shards; remove one set, or add ${INDEX_FILE}`);
  return set;
}
