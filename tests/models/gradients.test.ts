// The backward pass in this process, against torch's.
import { InferenceSession, Tensor } from "onnxruntime-node";
import { expect, it } from "vitest";
import { microBatchesOf } from "../../gateway/training/micro-batches.js";
import { ACTIVATIONS } from "../../node/model/dense.js";
import { gradients } from "../../node/model/gradients.js";
import { Graph } from "../../node/model/graph.js";
import { LayerTrainer } from "../../node/training/layer-trainer.js";
import { buildUnit } from "../../node/weights/layer-cache.js";
import { layoutOf } from "../../shared/model/layout.js";
import { unitsOf } from "../../shared/model/weights.js";
import { sum } from "../../shared/sum.js";
import { learnedIn } from "../../shared/training/examples.js";
import { whyUntrainable } from "../../shared/training/parameters.js";
import { recordedLayers, trainingReference } from "../support/adapters.js";
import {
  FAMILIES,
  logitsOf,
  maxDifference,
  NEWER_FAMILIES,
  open,
  referenceOf,
  scratch,
  seeded,
  tiny,
  VARIANTS,
} from "../support/fixtures.js";
import { ggufOf } from "../support/gguf.js";
import { packedModel, packedReference } from "../support/packed.js";
import { wideModel } from "../support/wide-model.js";

/** `fill` sets a layer's parameters. */
async function trainerOf(reference, storage, fill = (_values, _layer, _spec) => {}) {
  const model = await open(reference);
  const { spec } = model;
  const cache = { model, kernels: "cpu", cacheDir: scratch(), ...storage };
  const layers = { start: 0, end: spec.layers };
  for (const unit of unitsOf(spec, layers)) await buildUnit(cache, unit, model, () => {});
  const trainer = await LayerTrainer.load({ cache, layers, contextTokens: 512, threads: 1, rank: 2, alpha: 4 });
  const states = spec.blocks.map((_, layer) => trainer.stateOf(layer));
  for (const [layer, { values, gradients }] of states.entries())
    fill(values.subarray(0, gradients.length), layer, spec);

  async function learn(examples) {
    let loss = 0;
    for (const pack of microBatchesOf(examples)) {
      trainer.begin(
        0,
        pack.flatMap(({ tokens }) => tokens),
        pack.map(({ tokens }) => tokens.length),
        true,
      );
      for (const layer of states.keys()) await trainer.forward(0, layer);
      loss += await trainer.score(
        0,
        pack.flatMap(({ targets }) => targets),
        1 / sum(examples.map(learnedIn)),
      );
      for (const layer of [...states.keys()].reverse()) await trainer.backward(0, layer);
    }
    return { loss, gradients: states.flatMap((state) => [...state.gradients]) };
  }
  const formats = unitsOf(spec, layers).flatMap((unit) =>
    layoutOf(model, unit, cache).slabs.map(({ format }) => format),
  );
  return { spec, learn, formats };
}

const exampleOf = (ids) => ({ tokens: ids.slice(0, -1), targets: ids.slice(1) });
const lengthOf = (values) => Math.sqrt(sum(values.map((value) => value * value)));
const relativeError = (actual, exact) => lengthOf(actual.map((value, at) => value - exact[at])) / lengthOf(exact);

function randomly(values, layer) {
  const random = seeded(layer);
  for (let i = 0; i < values.length; i++) values[i] = 0.05 * (random() - 0.5);
}

it.each(["llama", "mistral", "qwen2", "qwen3", "phi3", "gpt2", "gemma3_text", "granite", "smollm3"])(
  "gives torch's loss and every gradient for %s",
  async (family) => {
    const start = (values, layer, spec) => values.set(recordedLayers(family, spec, "start")[layer]);
    const { spec, learn } = await trainerOf(tiny(family), { quant: "none" }, start);
    const [step] = trainingReference(family).steps;
    const { loss, gradients } = await learn(step.examples);
    const expected = recordedLayers(family, spec, "gradient").flatMap((layer) => [...layer]);
    expect(loss).toBeCloseTo(step.loss, 4);
    expect(maxDifference(gradients, expected)).toBeLessThan(1e-5);
    expect(relativeError(gradients, expected)).toBeLessThan(1e-4);
  },
);

it.each([...FAMILIES, ...VARIANTS, ...NEWER_FAMILIES])(
  "starts from transformers' loss for %s, or refuses it",
  async (family) => {
    const obstacle = whyUntrainable((await open(tiny(family))).spec);
    if (obstacle) return expect(obstacle).toMatch(/^Ringlet has no backward pass for /);
    const { prompt } = referenceOf(family);
    const losses = logitsOf(family)
      .slice(0, -1)
      .map((row, at) => Math.log(sum([...row].map(Math.exp))) - row[prompt[at + 1]]);
    const { loss } = await (await trainerOf(tiny(family), { quant: "none" })).learn([exampleOf(prompt)]);
    expect(loss).toBeCloseTo(sum(losses) / losses.length, 3);
  },
);

// `none` holds the same numbers as floats, and its gradients are torch's.
it.each([
  ["a GGUF file's blocks and offsets", () => ggufOf("gguf_llama"), "cpu", 0.01],
  ["zero points", () => packedModel("awq"), "cpu", 0.02],
  ["reordered columns", () => packedModel("gptq-act-order"), "cpu", 0.03],
  ["a GPU's files", () => ggufOf("gguf_llama"), "gpu", 0.01],
])("passes gradients back through %s", async (_, modelOf, kernels, tolerance) => {
  const examples = [exampleOf(packedReference("awq").prompt)];
  const exact = await (await trainerOf(modelOf(), { quant: "none" }, randomly)).learn(examples);
  const { learn, formats } = await trainerOf(modelOf(), { quant: "auto", kernels }, randomly);
  expect(formats).toContain("q4");
  expect(relativeError((await learn(examples)).gradients, exact.gradients)).toBeLessThan(tolerance);
});

it("passes gradients back through the rotated layouts of wide models", async () => {
  const folder = await wideModel();
  const examples = [exampleOf(referenceOf("qwen3").prompt)];
  const exact = await (await trainerOf(folder, { quant: "none" }, randomly)).learn(examples);
  for (const [quant, format, tolerance] of [
    ["int8", "rows8", 0.05],
    ["int4", "rescored", 0.4],
  ]) {
    const { learn, formats } = await trainerOf(folder, { quant }, randomly);
    expect(formats).toContain(format);
    expect(relativeError((await learn(examples)).gradients, exact.gradients)).toBeLessThan(tolerance);
  }
});

it.each(Object.keys(ACTIVATIONS))("has the slope of %s", async (name) => {
  const g = new Graph();
  const x = g.input("x", "float32", [6]);
  const y = ACTIVATIONS[name](g, x, 1);
  g.output("slope", "float32", gradients(g, y, g.filled(6, 1), [x])[0]);
  g.output("y", "float32", y);
  const session = await InferenceSession.create(g.encode());
  const at = (shift) =>
    session.run({ x: new Tensor(Float32Array.of(-3, -1, -0.2, 0.3, 1.5, 4).map((value) => value + shift)) });
  const [below, here, above] = [await at(-0.01), await at(0), await at(0.01)];
  expect(
    maxDifference(
      here.slope.data,
      above.y.data.map((value, index) => (value - below.y.data[index]) / 0.02),
    ),
  ).toBeLessThan(1e-3);
});
