// Tiny models that each format's own library quantised, from tests/reference/record_packed.py.
import { cpSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { errorOf } from "./encoder-suite.js";
import { fixture, readJson, scratch } from "./fixtures.js";
import { loadShards } from "./shards.js";

export const PACKED = readdirSync(fixture("packed"));
export const packedReference = (name) => readJson(fixture("packed", name, "reference.json"));

/** A whole model's folder. `settings` are merged into its quantisation's. */
export function packedModel(name, settings?) {
  const folder = join(scratch(), name);
  const filter = (path) => !path.endsWith(".safetensors");
  cpSync(fixture(packedReference(name).base), folder, { recursive: true, filter });
  cpSync(fixture("packed", name), folder, { recursive: true });
  if (settings) {
    const config = readJson(join(folder, "config.json"));
    Object.assign(config.quantization ?? config.quantization_config, settings);
    writeFileSync(join(folder, "config.json"), JSON.stringify(config));
  }
  return folder;
}

/** Calls `change` with the header of a one-file model, and saves what it did to that. */
export function editHeader(folder, change) {
  const path = join(folder, "model.safetensors");
  const bytes = readFileSync(path);
  const dataStart = 8 + Number(bytes.readBigUInt64LE());
  const header = JSON.parse(bytes.toString("utf8", 8, dataStart));
  change(header);
  const json = Buffer.from(JSON.stringify(header));
  const length = Buffer.alloc(8);
  length.writeBigUInt64LE(BigInt(json.length));
  writeFileSync(path, Buffer.concat([length, json, bytes.subarray(dataStart)]));
}

/** The largest error in a logit as a share of the largest, after a prefill and after one more token. */
export async function logitsError(name, options) {
  const { prompt, logits } = packedReference(name);
  const shards = await loadShards(packedModel(name), { sampledVocabulary: logits[0].length, ...options });
  onTestFinished(() => shards.close());
  const prefilled = errorOf(await shards.logits(prompt.slice(0, -1), 0, [1, 2]), logits[0]);
  return Math.max(prefilled, errorOf(await shards.logits(prompt.slice(-1), prompt.length - 1, [1, 2]), logits[1]));
}

/** Gemma 4's experts run only on the CPU. */
export const PACKED_FOR_GPUS = PACKED.filter((name) => name !== "mlx-gemma4");
