// Published models that are too large to download, as far as their configs and headers go.

import { bytesOfTensor } from "../../shared/checkpoint/safetensors.js";
import { readContents } from "../../shared/checkpoint/snapshot.js";
import { modelOf } from "../../shared/model/manifest.js";
import { fixture, readJson } from "./fixtures.js";

const SHARD_TENSORS = 2000;
const SHARD_NAME = (index) => `model-${String(index).padStart(5, "0")}-of-000163.safetensors`;
/** Recorded by tests/reference/record_published.py. */
const recorded = readJson(fixture("published", "tensors.json"));

export const PUBLISHED = readJson(fixture("published", "configs.json")).map((entry) => ({
  ...entry,
  ...recorded[entry.name],
}));

/** Every name that a pattern such as `layers.{0-2,4}.norm` stands for. */
function namesOf(pattern) {
  const [, before, ranges, after] = /^(.*?)\{(.*?)\}(.*)$/.exec(pattern) ?? [];
  if (!ranges) return [pattern];
  const endings = namesOf(after);
  return ranges.split(",").flatMap((range) => {
    const [first, last = first] = range.split("-").map(Number);
    const numbers = Array.from({ length: last - first + 1 }, (_, index) => first + index);
    return numbers.flatMap((number) => endings.map((ending) => before + number + ending));
  });
}

export function tensorsOf({ tensors }) {
  return tensors.flatMap((line) => {
    const [pattern, dtype, sizes] = line.split(" ");
    const shape = sizes ? sizes.split(",").map(Number) : [];
    return namesOf(pattern).map((name) => ({ name, dtype, shape }));
  });
}

function shardOf(tensors) {
  let end = 0;
  const entries = tensors.map(({ name, dtype, shape }) => {
    const start = end;
    end += bytesOfTensor({ dtype, shape });
    return [name, { dtype, shape, data_offsets: [start, end] }];
  });
  const data = Buffer.concat([Buffer.alloc(8), Buffer.from(JSON.stringify(Object.fromEntries(entries)))]);
  data.writeBigUInt64LE(BigInt(data.length - 8));
  return { data, fileBytes: data.length + end };
}

const textFile = (json) => {
  const data = Buffer.from(JSON.stringify(json));
  return { data, fileBytes: data.length };
};

/** Reads the model as one on a hub is read, from files that end after their headers. */
export async function openPublished(published) {
  const tensors = tensorsOf(published);
  const files = new Map([
    ["config.json", textFile(published.config)],
    ["tokenizer.json", textFile({})],
  ]);
  if (published.preprocessor) files.set("preprocessor_config.json", textFile(published.preprocessor));
  const shards = {};
  for (let start = 0; start < tensors.length; start += SHARD_TENSORS) {
    const [file, own] = [SHARD_NAME(start / SHARD_TENSORS), tensors.slice(start, start + SHARD_TENSORS)];
    files.set(file, shardOf(own));
    for (const { name } of own) shards[name] = file;
  }
  files.set("model.safetensors.index.json", textFile({ weight_map: shards }));
  const { texts, ...contents } = await readContents({ prefix: async (file) => files.get(file) });
  return modelOf({ name: published.name, fingerprint: "0".repeat(16), ...contents });
}
