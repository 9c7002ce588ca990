// What quantising costs: perplexity, and KL divergence from the unquantised model, on Newton's Opticks.
import { Embedding } from "../node/model/embedding.js";
import { argmax } from "../node/stage/outputs/sampler.js";
import { logSumExp } from "../node/stage/outputs/scores.js";
import type { OpenModel } from "../shared/checkpoint/open-model.js";
import { bytesOf, decodeFloats } from "../shared/floats.js";
import { Tokenizer } from "../shared/text/tokenizer.js";
import { loadBackend, pageTable } from "./backend.js";
import { roundAsGguf } from "./ggml-blocks.js";
import { readTensor } from "./gguf.js";
import { OPTICKS } from "./load.js";
import { open } from "./models.js";
import { printTable } from "./stats.js";

const WINDOW = 512;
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

export async function measureQuality(reference: string): Promise<void> {
  const model = await open(reference);
  const { layers, vocabulary } = model.spec;
  const ids = await new Tokenizer(model.texts["tokenizer.json"] ?? "").encode(OPTICKS, true);
  const variants: (Awaited<ReturnType<typeof loadBackend>> & {
    name: string;
    loss: number;
    divergence: number;
    agreed: number;
  })[] = [];
  for (const [name, source, quant] of [
    ["none", model, "none"],
    ["int8", model, "int8"],
    ["int4", model, "int4"],
    ["Q4_0's rounding alone", roundedToQ4(model), "none"],
  ] as const) {
    variants.push({
      name,
      loss: 0,
      divergence: 0,
      agreed: 0,
      ...(await loadBackend(source, quant, { start: 0, end: layers }, 2)),
    });
  }
  const embedding = new Embedding(variants[0].cache);

  for (let first = 0; first < ids.length - 1; first += CHUNK) {
    const tokens = ids.slice(first, Math.min(first + CHUNK, ids.length - 1));
    const position = first % WINDOW;
    const chunk = {
      position,
      tokens: tokens.length,
      logitRows: tokens.length,
      pages: pageTable(WINDOW),
      hidden: embedding.embed(tokens, position),
    };
    const truth: { logits: Float32Array; norm: number; chances: Float32Array }[] = [];
    for (const variant of variants) {
      const [all = new Float32Array()] = await variant.backend.forward([chunk]);
      for (let row = 0; row < tokens.length; row++) {
        const logits = all.subarray(row * vocabulary, (row + 1) * vocabulary);
        const norm = logSumExp(logits);
        truth[row] ??= { logits, norm, chances: logits.map((logit) => Math.exp(logit - norm)) };
        const { logits: exact, norm: exactNorm, chances } = truth[row];
        variant.loss += norm - logits[ids[first + row + 1]];
        variant.agreed += Number(argmax(logits) === argmax(exact));
        for (let id = 0; id < vocabulary; id++)
          variant.divergence += chances[id] * (exact[id] - exactNorm - logits[id] + norm);
      }
    }
  }
  const count = ids.length - 1;
  printTable(
    [`${model.manifest.name}, ${count} tokens`, "Perplexity", "Change", "KL divergence, nats", "Same best token"],
    variants.map(({ name, loss, divergence, agreed }) => [
      name,
      Math.exp(loss / count).toFixed(2),
      `${(100 * Math.expm1((loss - variants[0].loss) / count)).toFixed(2)}%`,
      Math.abs(divergence / count).toFixed(4),
      `${((100 * agreed) / count).toFixed(1)}%`,
    ]),
  );
}
