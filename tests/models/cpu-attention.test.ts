// Attention in tiles, and the types of KV pool.
import { InferenceSession, Tensor } from "onnxruntime-node";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { LLAMA3_8B, QWEN3_30B_A3B } from "../../bench/synthetic-model.js";
import { integerKv } from "../../node/backends/cpu/integer-kv.js";
import { BLOCK_TOKENS, planTiles } from "../../node/backends/cpu/tiles.js";
import { createSession } from "../../node/backends/session.js";
import { Graph } from "../../node/model/graph.js";
import { CPU } from "../../shared/devices.js";
import { specOf } from "../../shared/model/families/index.js";
import { KV_LEVELS } from "../../shared/model/integer-levels.js";
import { kvTypeOf } from "../../shared/model/kv-type.js";
import { sum } from "../../shared/sum.js";
import {
  copyOfTiny,
  editTensor,
  FAMILIES,
  logitsOf,
  maxDifference,
  referenceOf,
  seeded,
  tiny,
} from "../support/fixtures.js";
import { paritySuite } from "../support/parity-suite.js";
import { loadShards } from "../support/shards.js";
import { wideModel } from "../support/wide-model.js";

const TOLERANCES = { float16: 0.02, int8: 0.2 };

async function load(folder, options) {
  const shards = await loadShards(folder, options);
  onTestFinished(() => shards.close());
  return shards;
}

// Unquantised weights leave only the pool's error. Rounding can send a token to another expert.
describe.each(Object.entries(TOLERANCES))("with %s KV", (kvType, tolerance) => {
  for (const family of FAMILIES.filter((name) => name !== "qwen3_moe"))
    paritySuite(family, { quant: "none", kvType }, tolerance, [[2]]);
});

it("holds KV in bytes only for a quantised model with wide keys that have no bias", () => {
  const typeOf = (config, storage) => kvTypeOf(specOf(config), { quant: "int4", kernels: "cpu", ...storage });
  expect([typeOf(LLAMA3_8B), typeOf(QWEN3_30B_A3B)]).toEqual(["int8", "int8"]);
  expect(typeOf(LLAMA3_8B, { quant: "none" })).toBe("float32");
  expect(typeOf(LLAMA3_8B, { kvType: "float16" })).toBe("float16");
  expect(typeOf(LLAMA3_8B, { kernels: "gpu", kvType: "int8" })).toBe("float16");
  expect(typeOf({ ...LLAMA3_8B, num_key_value_heads: 2 })).toBe("float16");
  expect(typeOf({ ...LLAMA3_8B, head_dim: 96 })).toBe("float16");
  expect(typeOf({ ...LLAMA3_8B, model_type: "qwen2" })).toBe("float16");
});

describe("with outliers in K", () => {
  /** Multiplies bfloat16 values `from` up to `to` by 2 to the `power`, which is exact. */
  function scale(bytes, from, to, power) {
    for (let at = from; at < to; at++) bytes.writeUInt16LE(bytes.readUInt16LE(2 * at) + (power << 7), 2 * at);
  }

  /** One of K's rope pairs grows and Q's shrinks, so transformers' logits still hold. */
  async function errorWith(family, power, edit) {
    const folder = copyOfTiny(family);
    for (let layer = 0; layer < 4; layer++) {
      edit(folder, `model.layers.${layer}.self_attn.k`, power);
      edit(folder, `model.layers.${layer}.self_attn.q`, -power);
    }
    const { prompt } = referenceOf(family);
    const errorAs = async (kvType) =>
      maxDifference(await (await load(folder, { kvType })).logits(prompt, 0, [1, 2, 3]), logitsOf(family).at(-1));
    expect(await errorAs("auto")).toBeLessThan(1e-4);
    return { float16: await errorAs("float16"), int8: await errorAs("int8") };
  }

  it("is as exact as without them when a norm's gain makes them 256 times the rest", async () => {
    const errors = await errorWith("qwen3", 8, (folder, module, power) =>
      editTensor(folder, `${module}_norm.weight`, (bytes) => {
        for (const channel of [3, 19]) scale(bytes, channel, channel + 1, power);
      }),
    );
    expect(errors.int8).toBeLessThan(TOLERANCES.int8);
  });

  it.each([
    ["int8", 3],
    ["float16", 8],
  ])("stays within the bounds of %s when the projection makes them 2^%i times the rest", async (kvType, power) => {
    const errors = await errorWith("mistral", power, (folder, module, power) =>
      editTensor(folder, `${module}_proj.weight`, (bytes) => {
        // Heads of 16 rows, each of 64 columns. Rope pairs a row with the one 8 later.
        for (let row = 3; row < bytes.length / 128; row += 8) scale(bytes, 64 * row, 64 * (row + 1), power);
      }),
    );
    expect(errors[kvType]).toBeLessThan(TOLERANCES[kvType]);
  });
});

describe("long chunks, cut into tiles,", () => {
  const tokens = Array.from({ length: 2000 }, (_, index) => (index * index) % 500);
  const pages = Array.from({ length: 125 }, (_, index) => 125 - index);

  async function differenceFromShortChunks(folder, quant) {
    const shards = await load(folder, { quant, contextTokens: tokens.length, pages: 126 });
    async function inChunksOf(size) {
      let logits;
      for (let at = 0; at < tokens.length; at += size)
        logits = await shards.logits(tokens.slice(at, at + size), at, pages);
      return logits;
    }
    return maxDifference(await inChunksOf(250), await inChunksOf(17));
  }

  it.each(["llama", "gemma3_text"])("give the logits of short ones for %s", async (family) => {
    const folder = copyOfTiny(family, { max_position_embeddings: 4096 });
    expect(await differenceFromShortChunks(folder, "none")).toBeLessThan(1e-4);
  });

  it("give exactly the logits of short ones in integers, with a window too", async () => {
    const folder = await wideModel({ model_type: "mistral", num_attention_heads: 32, sliding_window: 700 });
    expect(await differenceFromShortChunks(folder, "int8")).toBe(0);
  });
});

it("keeps the weight of 32,768 tokens that each get less than half a step of the bytes", async () => {
  const [slots, width] = [32_768, 16];
  const g = new Graph();
  const filled = (name, type, array, dims, value) =>
    g.constant(name, type, dims, new array(dims.reduce((a, b) => a * b)).fill(value));
  const peaks = filled("peaks", "float32", Float32Array, [1, 1, slots, 1], 1);
  const queries = [
    filled("q", "int8", Int8Array, [1, 1, 1, width], 0),
    filled("one", "float32", Float32Array, [1, 1, 1, 1], 1),
  ];
  const keys = filled("keys", "uint8", Uint8Array, [1, 1, slots, width], 0);
  const values = filled("values", "int8", Int8Array, [1, 1, slots, width], KV_LEVELS);
  const softmax = () => g.input("weights", "float32", [1, 1, 1, slots]);
  g.output("mean", "float32", integerKv(g, width).attend(queries, [keys, values, peaks, peaks], softmax, {}));
  const session = await createSession(g, { device: CPU, threads: 1 });
  // Half on the first token and half on the rest. Every value is 1.
  const weights = new Float32Array(slots).fill(0.5 / (slots - 1)).fill(0.5, 0, 1);
  const { mean } = await session.run({ weights: new Tensor(weights, [1, 1, 1, slots]) });
  expect(mean.data[0]).toBeCloseTo(1, 1);
  await session.release();
});

it.each([
  // Only the pages in use take memory.
  ["a pool of several tensors", { pages: 300_000 }, [299_999, 1, 150_000]],
  ["the pages of a ring that has a CUDA node", { pageTokens: 256, pages: 3 }, [2]],
])("gives transformers' logits from %s", async (_, pool, pages) => {
  const shards = await load(tiny("qwen3"), pool);
  const { prompt } = referenceOf("qwen3");
  await shards.logits(prompt.slice(0, 40), 0, pages);
  expect(maxDifference(await shards.logits(prompt.slice(40), 40, pages), logitsOf("qwen3").at(-1))).toBeLessThan(1e-4);
});

it("gathers only a window's blocks, however long the context is", async () => {
  const shards = await load(tiny("gemma3_text"), { contextTokens: 256 });
  const tokens = Array.from({ length: 200 }, (_, index) => (index * index) % 500);
  const pages = Array.from({ length: 13 }, (_, index) => 20 - index);
  const whole = await shards.logits(tokens, 0, pages);
  const run = vi.spyOn(InferenceSession.prototype, "run");
  onTestFinished(() => run.mockRestore());
  expect(maxDifference(await shards.logits(tokens.slice(199), 199, pages), whole)).toBeLessThan(1e-4);
  const headers = Object.entries(run.mock.lastCall[0]).filter(([name]) => name.endsWith("tile_headers"));
  const slots = headers.map(([, { data }]) => Number(data.at(-1)));
  expect(slots.sort((a, b) => a - b)).toEqual([BLOCK_TOKENS, 13 * BLOCK_TOKENS]);
});

it("puts every token's every KV head in one lane, which holds all that it sees, in tiles of bounded size", () => {
  const random = seeded(7);
  const upTo = (most) => 1 + Math.floor(most * random());
  for (let round = 0; round < 200; round++) {
    const kvHeads = upTo(8);
    const shape = { kvHeads, heads: kvHeads * upTo(8), headDim: 128 };
    const window = round % 2 ? upTo(2000) : Infinity;
    const chunks = Array.from({ length: upTo(5) }, () => ({
      position: upTo(2 ** upTo(17)) - 1,
      tokens: upTo(2 ** upTo(8)),
    }));
    const tiles = planTiles(chunks, shape, 1, window);
    const seen = tiles
      .flat()
      .flatMap(({ chunk, head, position, tokens }) =>
        Array.from({ length: tokens }, (_, at) => `${chunk} ${head} ${position + at}`),
      );
    const expected = kvHeads * sum(chunks.map(({ tokens }) => tokens));
    expect([seen.length, new Set(seen).size]).toEqual([expected, expected]);
    const isSound = (tile) =>
      tile.every(({ position, tokens, fresh, firstBlock }) => {
        const [{ blocks, ...first }] = tile;
        const scores = (tile.length * tokens * blocks * BLOCK_TOKENS * shape.heads) / kvHeads;
        return (
          tokens === first.tokens &&
          fresh === first.fresh &&
          firstBlock * BLOCK_TOKENS <= Math.min(Math.max(0, position + 1 - window), position + tokens - fresh) &&
          (firstBlock + blocks) * BLOCK_TOKENS >= position + tokens &&
          scores <= Math.max(2 ** 21, 160 * blocks * BLOCK_TOKENS)
        );
      });
    expect(tiles.filter((tile) => !isSound(tile))).toEqual([]);
  }
});
