// What quantising costs: perplexity, and KL divergence from the unquantised model, on Newton's Opticks.
import { Embedding } from "../node/model/embedding.js";
import { argmax } from "../node/stage/outputs/sampler.js";
import { logSumExp } from "../node/stage/outputs/scores.js";
import type { OpenModel } from "../shared/checkpoint/open-model.js";
import { bytesOf, decodeFloats } from "../shared/floats.js";
import { kvTypeOf } from "../shared/model/kv-type.js";
import type { Storage } from "../shared/model/layout.js";
import { sum } from "../shared/sum.js";
import { Tokenizer } from "../shared/text/tokenizer.js";
import { loadBackend, pageTable } from "./backend.js";
import { roundAsGguf } from "./ggml-blocks.js";
import { readTensor } from "./gguf.js";
import { OPTICKS } from "./load.js";
import { open } from "./models.js";
import { printTable } from "./stats.js";

const CHUNK = 64;

/** The model with its layers' matrices rounded to Q4_0 and widened again. The head and all arithmetic stay float32. */
function roundedToQ4(model: OpenModel): OpenModel {
  const { manifest, spec } = model;
  const rounded = Object.entries(manifest.tensors).filter(
    ([name, { shape }]) => name.startsWith(spec.checkpoint.blocksModule) && shape.length === 2,
  );
  const moved = rounded.map(([name, { shape }]) => [name, { file: name, dtype: "F32", shape, offset: 0 }]);
  return {
    ...model,
    manifest: {
      ...manifest,
      fingerprint: `${manifest.fingerprint}-q4_0`,
      tensors: { ...manifest.tensors, ...Object.fromEntries(moved) },
    },
    async *read(file, start, end) {
      if (Object.hasOwn(manifest.files, file)) return yield* model.read(file, start, end);
      const stored = await readTensor(model, file);
      // Blocks run along a matrix's inputs, which in a transposed checkpoint are its rows.
      const [rows, columns] = manifest.tensors[file].shape;
      const at = (index: number): number =>
        spec.checkpoint.transposed ? (index % rows) * columns + Math.floor(index / rows) : index;
      const { levels, scales } = roundAsGguf(
        stored.map((_, index) => stored[at(index)]),
        "Q4_0",
      );
      const steps = decodeFloats(bytesOf(scales), "F16");
      for (let index = 0; index < levels.length; index++) stored[at(index)] = levels[index] * steps[index >> 5];
      yield bytesOf(stored).subarray(start, end);
    },
  };
}

/** For each of `ids` but the last, the log-probability of every token that could follow. Context restarts each window. */
export async function* predictions(
  model: OpenModel,
  storage: Pick<Storage, "quant" | "kvType">,
  ids: readonly number[],
  window: number,
): AsyncGenerator<Float32Array> {
  const { layers, vocabulary } = model.spec;
  const { backend, cache } = await loadBackend(model, storage, { start: 0, end: layers }, 2, window);
  const embedding = new Embedding(cache);
  for (let first = 0; first < ids.length - 1; ) {
    const position = first % window;
    const tokens = Math.min(CHUNK, window - position, ids.length - 1 - first);
    const hidden = embedding.embed(ids.slice(first, first + tokens), position);
    const [output] = await backend.forward([{ position, tokens, logitRows: tokens, pages: pageTable(window), hidden }]);
    const all = output?.values;
    if (!all) throw new Error(`${storage.quant} gave numbers that are not finite`);
    for (let row = 0; row < tokens; row++) {
      const logits = all.subarray(row * vocabulary, (row + 1) * vocabulary);
      const norm = logSumExp(logits);
      yield logits.map((logit) => logit - norm);
    }
    first += tokens;
  }
  embedding.close();
  await backend.close();
}

function divergence(exact: Float32Array, rounded: Float32Array): number {
  let nats = 0;
  for (let id = 0; id < exact.length; id++) nats += Math.exp(exact[id]) * (exact[id] - rounded[id]);
  return nats;
}

export interface QualityOptions extends Pick<Storage, "quant" | "kvType"> {
  readonly window: number;
}

export async function measureQuality(reference: string, { window, ...storage }: QualityOptions): Promise<void> {
  const model = await open(reference);
  const ids = await new Tokenizer(model.texts["tokenizer.json"] ?? "").encode(OPTICKS, true);
  const count = ids.length - 1;
  const truth: Float32Array[] = [];
  for await (const row of predictions(model, { quant: "none" }, ids, window)) truth.push(row);
  const exactLoss = -sum(truth.map((row, at) => row[ids[at + 1]]));

  const rows = [["none", Math.exp(exactLoss / count).toFixed(2), "", "", ""]];
  const kvType = kvTypeOf(model.spec, { ...storage, kernels: "cpu" });
  const variants = [{ name: `${storage.quant}, with ${kvType} KV`, source: model, storage }];
  if (storage.quant === "int4")
    variants.push({ name: "Q4_0's rounding alone", source: roundedToQ4(model), storage: { quant: "none" } });
  for (const { name, source, storage } of variants) {
    let [at, loss, nats, agreed] = [0, 0, 0, 0];
    for await (const row of predictions(source, storage, ids, window)) {
      loss -= row[ids[at + 1]];
      nats += divergence(truth[at], row);
      agreed += Number(argmax(row) === argmax(truth[at]));
      at++;
    }
    rows.push([
      name,
      Math.exp(loss / count).toFixed(2),
      `${(100 * Math.expm1((loss - exactLoss) / count)).toFixed(2)}%`,
      (nats / count).toFixed(4),
      `${((100 * agreed) / count).toFixed(1)}%`,
    ]);
  }
  const title = `${model.manifest.name}, ${count} tokens in windows of ${window}`;
  printTable([title, "Perplexity", "Change", "KL divergence, nats", "Same best token"], rows);
}
