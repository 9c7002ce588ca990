// Tensor-parallel groups in this process, against transformers and against whole layers.
import { expect, it } from "vitest";
import { shareSessions } from "../../node/backends/cpu/segment-sessions.js";
import { footprintOf, rangeBytes } from "../../shared/model/footprint.js";
import { layoutOf } from "../../shared/model/layout.js";
import { columnsOf, partsOf, sliceModel, whyUnsliceable } from "../../shared/model/slice.js";
import {
  FAMILIES,
  GREEDY,
  logitsOf,
  maxDifference,
  NEWER_FAMILIES,
  open,
  referenceOf,
  seeded,
  tiny,
  VARIANTS,
} from "../support/fixtures.js";
import { ggufOf, KEPT } from "../support/gguf.js";
import { PACKED, packedModel } from "../support/packed.js";
import { loadShards } from "../support/shards.js";
import { WIDE_EXPERTS, wideModel } from "../support/wide-model.js";

const PAGES = [3, 1, 4, 2, 5, 6, 7, 8];
const TOKENS = Array.from({ length: 40 }, (_, at) => 5 + ((at * 37) % 200));
const UNSLICEABLE = {
  phi3: /single KV head/,
  gemma4: /single KV head/,
  gemma4_moe: /experts beside a dense MLP/,
  gemma4_e: /inputs that pass from layer to layer/,
  qwen3_5: /recurrent layers/,
  qwen3_5_moe: /recurrent layers/,
  minimax_m2: /norms that span all heads/,
  deepseek_v3: /latent attention/,
  glm4_moe_lite: /latent attention/,
};

/** After a prompt, and after one more token. */
async function logitsFrom(reference, options, tokens = TOKENS) {
  const shards = await loadShards(reference, options);
  const first = await shards.logits(tokens.slice(0, -1), 0, PAGES);
  const both = [...first, ...(await shards.logits(tokens.slice(-1), tokens.length - 1, PAGES))];
  await shards.close();
  return both;
}

function relativeError(values, exact) {
  const length = (all) => Math.sqrt(all.reduce((total, value) => total + value * value, 0));
  return length(values.map((value, at) => value - exact[at])) / length(exact);
}

const unevenPair = (spec) => [1, partsOf(spec)];

it.each([...FAMILIES, ...VARIANTS, ...NEWER_FAMILIES])(
  "gives transformers' logits for %s, or says why not",
  async (family) => {
    const { spec } = await open(tiny(family));
    if (UNSLICEABLE[family]) return expect(whyUnsliceable(spec)).toMatch(UNSLICEABLE[family]);
    expect(whyUnsliceable(spec)).toBeUndefined();
    const { prompt } = referenceOf(family);
    const exact = logitsOf(family)
      .slice(prompt.length - 2, prompt.length)
      .flatMap((row) => [...row]);
    const logits = await logitsFrom(tiny(family), { group: unevenPair(spec), cuts: [1] }, prompt);
    expect(relativeError(logits, exact)).toBeLessThan(1e-4);
  },
);

it("gives each segment a session, until their thread pools would pass 256 threads", () => {
  const segments = Array.from({ length: 161 }, (_, at) => ({ at, layer: at % 2 || at === 160 ? undefined : at / 2 }));
  expect(shareSessions(segments, 1)).toHaveLength(161);
  for (const threads of [2, 4, 16, 64, 129]) {
    const sessions = shareSessions(segments, threads);
    expect(sessions.length * (threads - 1)).toBeLessThanOrEqual(256);
    expect(sessions.flat().sort((a, b) => a.at - b.at)).toEqual(segments);
  }
});

it("gives the same logits when many threads make segments share sessions", async () => {
  const group = unevenPair((await open(tiny("gemma3"))).spec);
  const own = await logitsFrom(tiny("gemma3"), { group });
  expect(relativeError(await logitsFrom(tiny("gemma3"), { group, threads: 66 }), own)).toBeLessThan(1e-5);
});

it("gives one node's tokens and scores for a ragged step, on any number of members", async () => {
  const folder = await wideModel({ num_key_value_heads: 4 });
  const parts = [
    { position: 0, tokens: TOKENS, pages: [1, 2, 3], sampling: { ...GREEDY, temperature: 1, seed: 3, extraRows: 2 } },
    { position: 0, tokens: TOKENS.slice(0, 5), pages: [4] },
    { position: 0, tokens: TOKENS.slice(5, 9), pages: [5], targets: [1, 2, 3, 4] },
  ];
  const results = [];
  for (const group of [undefined, [1, 3, 4], [1, 2, 3, 4]]) {
    const shards = await loadShards(folder, { group });
    results.push(await shards.step(parts));
    await shards.close();
  }
  const [alone, ...groups] = results;
  for (const [drawn, unread, scored] of groups) {
    expect([drawn.tokens, unread.failure]).toEqual([alone[0].tokens, ""]);
    expect(maxDifference(scored.targetLogprobs, alone[2].targetLogprobs)).toBeLessThan(1e-3);
  }
});

it.each([
  ["int8", {}],
  ["int4", {}],
  ["int4", WIDE_EXPERTS],
])("is as near to the exact logits at %s as whole layers are %#", async (quant, changes) => {
  const folder = await wideModel(changes);
  const [exact, whole] = [await logitsFrom(folder, {}), await logitsFrom(folder, { quant })];
  const sliced = await logitsFrom(folder, { quant, group: unevenPair((await open(folder)).spec) });
  expect(relativeError(sliced, exact)).toBeLessThan(1.3 * relativeError(whole, exact));
});

it.each([...KEPT.map((name) => [name, ggufOf]), ...PACKED.map((name) => [name, packedModel])])(
  "slices the quantised file %s",
  async (name, pathOf) => {
    const path = pathOf(name);
    const { spec } = await open(path);
    if (whyUnsliceable(spec)) return expect(whyUnsliceable(spec)).toMatch(/^it (has|does not)/);
    const group = unevenPair(spec);
    const exact = await logitsFrom(path, {});
    expect(relativeError(await logitsFrom(path, { group }), exact)).toBeLessThan(1e-4);
    const keptError = relativeError(await logitsFrom(path, { quant: "auto" }), exact);
    expect(relativeError(await logitsFrom(path, { quant: "auto", group }), exact)).toBeLessThan(2 * keptError + 0.02);
  },
);

it("holds only its share of the weights and of the KV, and keeps a file's own numbers", async () => {
  const model = await open(await wideModel({ num_key_value_heads: 4 }));
  const storage = { quant: "int8", kernels: "cpu" };
  const [whole, quarter] = [model, sliceModel(model, { start: 1, end: 2, of: 4 })].map((each) =>
    footprintOf(each, storage, 128),
  );
  expect(quarter.blocks[0].bytes / whole.blocks[0].bytes).toBeCloseTo(0.25, 1);
  expect([quarter.blocks[0].kvBytes, quarter.embeddingBytes]).toEqual([whole.blocks[0].kvBytes / 4, 0]);
  expect(rangeBytes(quarter, { start: 0, end: 1 }, 128)).toBeLessThan(rangeBytes(whole, { start: 0, end: 1 }, 128));

  const gguf = await open(ggufOf(KEPT[0]));
  const half = sliceModel(gguf, { start: 1, end: 2, of: 2 });
  const keptIn = (each) =>
    new Set(
      layoutOf(each, 0, { ...storage, quant: "auto" }).slabs.flatMap(({ held, weight }) => (held ? weight.name : [])),
    );
  expect(keptIn(half)).toEqual(keptIn(gguf));
});

it("cuts any width into slices that meet, are never empty, and are aligned at real sizes", () => {
  const random = seeded(1);
  for (let trial = 0; trial < 500; trial++) {
    const of = 2 + Math.floor(random() * 31);
    const width = 2 * of + Math.floor(random() * 20_000);
    const slices = Array.from({ length: of }, (_, start) => columnsOf({ start, end: start + 1, of }, width));
    expect([0, ...slices.map(({ end }) => end)]).toEqual([...slices.map(({ start }) => start), width]);
    expect(slices.every(({ start, end }) => start < end)).toBe(true);
  }
  expect(columnsOf({ start: 3, end: 5, of: 8 }, 14_336)).toEqual({ start: 5376, end: 8960, of: 14_336 });
  expect(columnsOf({ start: 1, end: 2, of: 4 }, 768)).toEqual({ start: 192, end: 384, of: 768 });
  expect(columnsOf({ start: 0, end: 1, of: 2 }, 2880).end).toBe(1408);
});
