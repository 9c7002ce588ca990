// The layout `cpu2`: rotated weights, and products in integers.
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { InferenceSession, Tensor } from "onnxruntime-node";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { CPU_PRODUCTS } from "../../node/backends/cpu/products.js";
import { createSession } from "../../node/backends/session.js";
import { Graph } from "../../node/model/graph.js";
import { head } from "../../node/model/head.js";
import { UnitWeights } from "../../node/model/unit-weights.js";
import { buildUnit, cacheFolder, unitFile, unitPath } from "../../node/weights/layer-cache.js";
import { encodeRows } from "../../node/weights/quantise.js";
import { CPU } from "../../shared/devices.js";
import { ACTIVATION_LEVELS, KV_LEVELS, rotate } from "../../shared/model/integer-levels.js";
import { layoutOf } from "../../shared/model/layout.js";
import { headWeightsOf } from "../../shared/model/weights.js";
import { sum } from "../../shared/sum.js";
import { GREEDY, maxDifference, open, scratch, seeded } from "../support/fixtures.js";
import { loadShards } from "../support/shards.js";
import { WIDE_EXPERTS, wideModel } from "../support/wide-model.js";

const random = seeded(13);
const prompt = Array.from({ length: 90 }, () => Math.floor(500 * random()));
const PAGES = [6, 5, 4, 3, 2, 1];

async function load(folder, options) {
  const shards = await loadShards(folder, options);
  onTestFinished(() => shards.close());
  return shards;
}

const length = (values) => Math.sqrt(sum(Array.from(values, (value) => value * value)));

it.each([2, 32, 64, 1024])("rotates runs of %i by Sylvester's Hadamard matrix", (size) => {
  const values = Float32Array.from({ length: 2 * size }, () => random() - 0.5);
  const sign = (row, column) => (-1) ** [...(row & column).toString(2)].filter((bit) => bit === "1").length;
  const expected = values.map((_, at) => {
    const run = Array.from(values.subarray(at - (at % size), at - (at % size) + size));
    return sum(run.map((value, column) => sign(at % size, column) * value)) / Math.sqrt(size);
  });
  rotate(values, size);
  expect(maxDifference(values, expected)).toBeLessThan(1e-5);
});

describe("without VNNI", () => {
  const [rows, columns] = [64, 256];

  /** Column by column. Half of the rows have neighbours of one sign and size, which is the worst case. */
  function encodedWeights() {
    const values = Float32Array.from({ length: rows * columns }, (_, at) =>
      at < (rows * columns) / 2 ? random() - 0.5 : (Math.floor(at / columns) % 2 ? 1 : -1) * (1 + random() / 100),
    );
    const parts = [new Uint8Array(rows * columns), new Uint8Array(4 * rows)];
    encodeRows({ slab: { format: "rows8", rotated: false, rows, columns }, values, firstRow: 0, parts });
    return new Int8Array(parts[0].buffer);
  }

  /** As `vpmaddubsw` does it when `limit` is 2¹⁵: the products of two neighbouring columns are added, and saturate. */
  function product(left, right, limit) {
    return Array.from({ length: rows }, (_, row) => {
      let total = 0;
      for (let at = 0; at < columns; at += 2) {
        const pair = left[at] * right[at * rows + row] + left[at + 1] * right[(at + 1) * rows + row];
        total += Math.max(-limit, Math.min(limit - 1, pair));
      }
      return total;
    });
  }

  const cases = [
    ["weights", new Uint8Array(columns).fill(2 * ACTIVATION_LEVELS), encodedWeights()],
    ["attention", new Uint8Array(columns).fill(2 * KV_LEVELS), new Int8Array(rows * columns).fill(-KV_LEVELS)],
  ];

  it.each(cases)("no sum of %s saturates, though it would with whole bytes", (_, left, right) => {
    expect(product(left, right, 2 ** 15)).toEqual(product(left, right, Infinity));
    const whole = new Uint8Array(columns).fill(255);
    expect(product(whole, right, 2 ** 15)).not.toEqual(product(whole, right, Infinity));
  });

  it.each(cases)("this processor's sums of %s are exact", async (_, left, right) => {
    const g = new Graph();
    const operands = [g.input("left", "uint8", [1, columns]), g.constant("right", "int8", [columns, rows], right)];
    g.output("sums", "int32", g.op("MatMulInteger", operands));
    const session = await createSession(g, { device: CPU, threads: 1 });
    const { sums } = await session.run({ left: new Tensor(left, [1, columns]) });
    expect([...sums.data]).toEqual(product(left, right, Infinity));
    await session.release();
  });
});

it.each([
  ["dense", "int8", {}, 0.06],
  ["dense", "int4", {}, 0.3],
  ["experts", "int4", WIDE_EXPERTS, 0.3],
])("keeps the logits of a wide %s model near the unquantised ones at %s", async (_, quant, changes, share) => {
  const folder = await wideModel(changes);
  const exact = await (await load(folder)).logits(prompt, 0, PAGES);
  const rounded = await (await load(folder, { quant })).logits(prompt, 0, PAGES);
  const error = length(rounded.map((logit, id) => logit - exact[id])) / length(exact);
  expect(error).toBeLessThan(share);
});

/** The logits of the third and the first of three rows of hidden states. */
async function headLogits(model, quant, states) {
  const { hidden } = model.spec;
  const cache = { model, quant, kernels: "cpu", cacheDir: scratch() };
  await buildUnit(cache, "head", model, () => {});
  const g = new Graph();
  const w = new UnitWeights(g, CPU_PRODUCTS, unitFile(cache, "head"), layoutOf(model, "head", cache).slabs);
  g.output(
    "logits",
    "float32",
    head(g, w, headWeightsOf(model.spec, model.spec.output), g.input("x", "float32", [3, hidden])),
  );
  const session = await createSession(g, { device: CPU, threads: 1, folder: cacheFolder(cache) });
  const { logits } = await session.run({ x: new Tensor(states, [3, hidden]), logit_rows: new Tensor("int32", [2, 0]) });
  await session.release();
  return logits.data;
}

const statesFor = ({ spec }) => Float32Array.from({ length: 3 * spec.hidden }, () => random() - 0.5);

it.each(["int8", "int4"])("gives no finite logit at %s for a hidden state that has overflowed", async (quant) => {
  const model = await open(await wideModel());
  const states = statesFor(model);
  states[1500] = Infinity;
  const finite = Array.from(await headLogits(model, quant, states), Number.isFinite);
  expect(finite).toEqual([...Array(512).fill(true), ...Array(512).fill(false)]);
});

it("gives the best logits of a 4-bit head, in two slabs, the accuracy of 8 bits", async () => {
  const vocabulary = 33_000;
  const model = await open(await wideModel({ vocab_size: vocabulary, tie_word_embeddings: true }));
  const { slabs } = layoutOf(model, "head", { quant: "int4", kernels: "cpu" });
  expect(slabs.map(({ format }) => format)).toEqual(["vector", "rescored", "rescored"]);
  const states = statesFor(model);
  const [exact, rounded] = [await headLogits(model, "none", states), await headLogits(model, "int4", states)];
  for (const row of [0, 1]) {
    const ids = Array.from({ length: vocabulary }, (_, id) => row * vocabulary + id).sort(
      (a, b) => exact[b] - exact[a],
    );
    const spread = length(ids.map((id) => exact[id])) / Math.sqrt(vocabulary);
    const errorOf = (some) => length(some.map((id) => rounded[id] - exact[id])) / Math.sqrt(some.length) / spread;
    expect(errorOf(ids.slice(0, 32))).toBeLessThan(0.025);
    expect(errorOf(ids.slice(128))).toBeGreaterThan(0.05);
    expect(errorOf(ids.slice(128))).toBeLessThan(0.15);
  }
});

it("gives the very same logits at int8 whole, in chunks, token by token, beside others and on two nodes", async () => {
  const folder = await wideModel();
  const [one, two] = [await load(folder, { quant: "int8" }), await load(folder, { quant: "int8", cuts: [1] })];
  const targets = [...prompt.slice(1), 0];
  const [whole] = await one.step([{ position: 0, tokens: prompt, targets, pages: PAGES }]);
  const scores = [];
  for (const end of [1, 2, 20, 21, 64, 87, 88, 89, 90]) {
    const position = scores.length;
    const mate = { position: 0, tokens: prompt.slice(0, 1 + (end % 3)), pages: [7] };
    const own = { position, tokens: prompt.slice(position, end), targets: targets.slice(position, end), pages: PAGES };
    const results = await two.step(end % 2 ? [own] : [mate, own]);
    scores.push(...results.at(-1).targetLogprobs);
  }
  expect(scores).toEqual(whole.targetLogprobs);
});

it("reads the weights once for a prompt's chunk and a decode, and runs a step that wants no logits", async () => {
  const shards = await load(await wideModel(), { quant: "int8" });
  expect(await shards.step([{ position: 0, tokens: prompt.slice(0, 5), pages: [7] }])).toMatchObject([{ failure: "" }]);
  const run = vi.spyOn(InferenceSession.prototype, "run");
  onTestFinished(() => run.mockRestore());
  const results = await shards.step([
    { position: 5, tokens: [prompt[5]], pages: [7], sampling: GREEDY },
    { position: 0, tokens: prompt.slice(0, 6), pages: PAGES, sampling: GREEDY },
  ]);
  expect(run).toHaveBeenCalledOnce();
  expect(results[0].tokens).toEqual(results[1].tokens);
});

// Users' caches outlive releases. When this fails, add a layout name in shared/model/layout.ts.
it("writes the same bytes under the same file name, in the new layout and in the one that it replaces", async () => {
  const digests = {};
  for (const [kind, changes] of Object.entries({ dense: {}, experts: WIDE_EXPERTS })) {
    const model = await open(await wideModel(changes));
    for (const [quant, unit] of [
      ["int8", 0],
      ["int4", 0],
      ["int4", "head"],
    ]) {
      for (const kept of [[], [unit]]) {
        const cache = { model, quant, kept, kernels: "cpu", cacheDir: scratch() };
        await buildUnit(cache, unit, model, () => {});
        const hash = createHash("sha256").update(readFileSync(unitPath(cache, unit)));
        digests[`${kind} ${unitFile(cache, unit)}`] = hash.digest("hex").slice(0, 12);
      }
    }
  }
  expect(digests).toMatchInlineSnapshot(`
    {
      "dense head.int4.cpu1": "1987a1f7cd12",
      "dense head.int4.cpu2": "f86c76922a38",
      "dense layer-0.int4.cpu1": "84d69884b5be",
      "dense layer-0.int4.cpu2": "6b8e52d30639",
      "dense layer-0.int8.cpu1": "61589b9c9724",
      "dense layer-0.int8.cpu2": "1c8cf871e480",
      "experts head.int4.cpu1": "aad4a42bb3f6",
      "experts head.int4.cpu2": "8b92fb1081ad",
      "experts layer-0.int4.cpu1": "4d1da5eafcb6",
      "experts layer-0.int4.cpu2": "a4c6b099dc19",
      "experts layer-0.int8.cpu1": "ddd5d78843fc",
      "experts layer-0.int8.cpu2": "d09adff4de98",
    }
  `);
});
