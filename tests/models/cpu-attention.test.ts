// Attention in tiles, and the types of KV pool.
import { InferenceSession } from "onnxruntime-node";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { LLAMA3_8B, QWEN3_30B_A3B } from "../../bench/synthetic-model.js";
import { BLOCK_TOKENS, planTiles } from "../../node/backends/cpu/tiles.js";
import { specOf } from "../../shared/model/families/index.js";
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

it.each([
  ["llama", "auto", 1e-4],
  ["mistral", "auto", 1e-4],
  ["gemma3_text", "int8", 0],
  ["gpt2", "int8", 0],
])(
  "%s with %s KV gives the same logits from long chunks, cut into tiles, as from short ones",
  async (family, kvType, most) => {
    const tokens = Array.from({ length: family === "gpt2" ? 120 : 2500 }, (_, index) => (index * index) % 500);
    const pages = Array.from({ length: 160 }, (_, index) => 160 - index);
    const folder = family === "gpt2" ? tiny(family) : copyOfTiny(family, { max_position_embeddings: 4096 });
    const shards = await load(folder, {
      quant: most ? "none" : "int8",
      kvType,
      contextTokens: tokens.length,
      pages: 161,
    });
    async function inChunksOf(size) {
      let logits;
      for (let at = 0; at < tokens.length; at += size)
        logits = await shards.logits(tokens.slice(at, at + size), at, pages);
      return logits;
    }
    expect(maxDifference(await inChunksOf(250), await inChunksOf(17))).toBeLessThanOrEqual(most);
  },
);

it("gathers only a window's blocks, however long the context is", async () => {
  const shards = await load(tiny("gemma3_text"), { contextTokens: 256 });
  const tokens = Array.from({ length: 200 }, (_, index) => (index * index) % 500);
  const pages = Array.from({ length: 13 }, (_, index) => 20 - index);
  const whole = await shards.logits(tokens, 0, pages);
  const run = vi.spyOn(InferenceSession.prototype, "run");
  onTestFinished(() => run.mockRestore());
  expect(maxDifference(await shards.logits(tokens.slice(199), 199, pages), whole)).toBeLessThan(1e-4);
  const headers = Object.entries(run.mock.lastCall[0]).filter(([name]) => name.startsWith("tile_headers"));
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
          scores <= Math.max(1.25 * 2 ** 20, 160 * blocks * BLOCK_TOKENS)
        );
      });
    expect(tiles.filter((tile) => !isSound(tile))).toEqual([]);
  }
});
