// The adapters and training steps that tests/reference/record_lora.py recorded from PEFT.
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it, onTestFinished } from "vitest";
import { fitAdapter } from "../../gateway/adapters/fitted-adapter.js";
import { parseAdapter } from "../../gateway/adapters/peft-adapter.js";
import { readAdapterFiles } from "../../gateway/adapters/source.js";
import { headerFor } from "../../shared/checkpoint/safetensors.js";
import { bytesOf, decodeFloats } from "../../shared/floats.js";
import { parametersIn } from "../../shared/training/parameters.js";
import { fixture, logitsOf, maxDifference, open, readJson, referenceOf, scratch, tiny } from "./fixtures.js";
import { ggufOf } from "./gguf.js";
import { logSoftmax } from "./parity-suite.js";
import { loadShards } from "./shards.js";

export const TRAINING_ROUTES = ["examples", "start", "step", "save", "read", "write", "finish", "stop"].map(
  (name) => `/train/${name}`,
);

export const adapterOf = (name) => fixture("adapters", name);
export const adapterReference = (name) => readJson(join(adapterOf(name), "reference.json"));
export const trainingReference = (family) => readJson(fixture("training", family, "reference.json"));
const modelOf = (base) => (base.startsWith("gguf_") ? ggufOf(base) : tiny(base));

export function readTensors(path) {
  const bytes = readFileSync(path);
  const dataStart = 8 + Number(bytes.readBigUInt64LE());
  const { __metadata__, ...entries } = JSON.parse(bytes.toString("utf8", 8, dataStart));
  const read = ({ dtype, shape, data_offsets: [start, end] }) => ({
    shape,
    values: decodeFloats(bytes.subarray(dataStart + start, dataStart + end), dtype),
  });
  return Object.fromEntries(Object.entries(entries).map(([name, entry]) => [name, read(entry)]));
}

/** A copy of an adapter, with these fields in its config and whatever `change` does to its tensors. */
export function editedAdapter(name, config = {}, change = (_tensors) => {}) {
  const folder = join(scratch(), name);
  cpSync(adapterOf(name), folder, { recursive: true });
  const [configPath, weightsPath] = ["adapter_config.json", "adapter_model.safetensors"].map((file) =>
    join(folder, file),
  );
  writeFileSync(configPath, JSON.stringify({ ...readJson(configPath), ...config }));
  const tensors = readTensors(weightsPath);
  change(tensors);
  const header = headerFor(Object.entries(tensors).map(([name, { shape }]) => ({ name, shape, dtype: "F32" })));
  writeFileSync(weightsPath, Buffer.concat([header, ...Object.values(tensors).map(({ values }) => bytesOf(values))]));
  return folder;
}

export async function fitted(folder, model) {
  return fitAdapter(await parseAdapter(await readAdapterFiles(folder, {}, new AbortController().signal)), model);
}

/** Each layer's parameters as a trainer lays them out. `when` is "start", "gradient" or "end". */
export function recordedLayers(family, spec, when) {
  const tensors = Object.entries(readTensors(fixture("training", family, "tensors.safetensors")));
  const named = (ending) => tensors.find(([name]) => name.startsWith(`${when}:`) && name.endsWith(ending))[1].values;
  return spec.blocks.map((_, layer) => {
    const { modules, count } = parametersIn(spec, layer, trainingReference(family).rank);
    const values = new Float32Array(count);
    for (const { name, a, b } of modules) {
      values.set(named(`.${name}.lora_A.weight`), a.start);
      values.set(named(`.${name}.lora_B.weight`), b.start);
    }
    return values;
  });
}

/** `names` are adapters of one base. `tolerance` is the largest error allowed in a logit. */
export function adapterParityTest(names, options, tolerance) {
  it(`gives PEFT's logits for ${names.join(" and ")} as ${options.quant}, in one step with the base`, async () => {
    const references = names.map(adapterReference);
    const [{ base }] = references;
    const model = await open(modelOf(base));
    const adapters = await Promise.all(names.map((name) => fitted(adapterOf(name), model)));
    const shards = await loadShards(modelOf(base), { cuts: [3], ...options, adapters });
    onTestFinished(() => shards.close());
    const { prompt } = referenceOf(base);
    const owners = [...adapters.map(({ description }) => description.fingerprint), undefined];
    const rows = logitsOf(base);
    const expected = [
      ...references.map(({ logprobs }) => logprobs),
      prompt.slice(1).map((id, at) => logSoftmax(rows[at], id)),
    ];
    const pagesOf = (index) => [1, 2, 3].map((page) => page + 3 * index);

    const scores = owners.map(() => []);
    for (const [position, end] of [
      [0, 20],
      [20, 21],
      [21, 40],
      [40, 44],
    ]) {
      const part = { position, tokens: prompt.slice(position, end), targets: prompt.slice(position + 1, end + 1) };
      const results = await shards.step(owners.map((adapter, index) => ({ ...part, adapter, pages: pagesOf(index) })));
      for (const [index, { targetLogprobs }] of results.entries()) scores[index].push(...targetLogprobs);
    }
    for (const [index, own] of scores.entries()) expect(maxDifference(own, expected[index])).toBeLessThan(tolerance);
    expect(maxDifference(expected[0], expected.at(-1))).toBeGreaterThan(Math.min(1, 4 * tolerance));

    // Alone, an adapter's branch and the base's are each the only one taken.
    const best = references[0].logits.indexOf(Math.max(...references[0].logits));
    for (const [index, row] of [
      [0, references[0].logits],
      [names.length, rows[44]],
    ]) {
      const last = {
        position: 44,
        tokens: prompt.slice(44),
        targets: [best],
        adapter: owners[index],
        pages: pagesOf(index),
      };
      const [{ targetLogprobs }] = await shards.step([last]);
      expect(Math.abs(targetLogprobs[0] - logSoftmax(row, best))).toBeLessThan(tolerance);
    }
  });
}
