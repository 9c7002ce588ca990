// Truncated, damaged and hostile GGUF headers.
import { readFileSync } from "node:fs";
import fc from "fast-check";
import { expect, it } from "vitest";
import { readGgufContents } from "../../shared/checkpoint/gguf/contents.js";
import { readGgufHeader } from "../../shared/checkpoint/gguf/header.js";
import { RingletError } from "../../shared/errors.js";
import { MIB } from "../../shared/format.js";
import { open } from "../support/fixtures.js";
import { changedGguf, ggufOf, text, u32, u64 } from "../support/gguf.js";

const FILE = "m.gguf";
const SMALL = ggufOf("gguf_mistral");

/** A file that is `bytes`, and then zeros up to `fileBytes`. It counts what is read of it. */
function storeOf(bytes, fileBytes = bytes.length) {
  const store = {
    bytesRead: 0,
    async prefix(_file, maxBytes) {
      const data = Buffer.concat([bytes], Math.min(maxBytes, fileBytes));
      store.bytesRead += data.length;
      return { data, fileBytes };
    },
    async *read(_file, start, end) {
      yield bytes.subarray(start, end);
    },
  };
  return store;
}

const contentsOf = (bytes) => readGgufContents(storeOf(bytes), { parts: [FILE], projectors: [], workingTags: [] });
const start = (tensors, keys, version = 3) =>
  Buffer.concat([Buffer.from("GGUF"), u32(version), u64(tensors), u64(keys)]);
const withKey = (...value) => Buffer.concat([start(0, 1), text("key"), ...value]);
const withTensor = (shape, type = 0, offset = 0) =>
  Buffer.concat([start(1, 0), text("t"), u32(shape.length), ...shape.map(u64), u32(type), u64(offset)]);

it.each([
  ["too many tensors", start(2n ** 63n, 0), /counts \d+ tensors, over the limit/],
  ["too many keys", start(0, 2 ** 40), /counts \d+ keys, over the limit/],
  ["another byte order", start(0, 0, 3 << 24), /only little-endian files of versions 2 and 3/],
  ["keys that are all alike", start(0, 4000), /has "" twice/],
  ["a string longer than the file", withKey(u32(8), u64(2n ** 62n)), /truncated or damaged/],
  ["a string longer than any header", withKey(u32(8), u64(2 ** 30)), /header is over 64 MiB/],
  ["a long list", withKey(u32(9), u32(0), u64(2 ** 31)), /lists have more than 4194304 items/],
  ["a list of lists", withKey(u32(9), u32(9), u64(1000)), /has the type 9/],
  ["a value of no type", withKey(u32(77)), /has the type 77/],
  ["many dimensions", withTensor([1, 1, 1, 1, 1]), /"t" has 5 dimensions/],
  ["a size that overflows", withTensor([2n ** 63n, 2]), /"t" is \[2,9223372036854776000\]/],
  ["a tensor larger than the file", withTensor([2 ** 30, 2 ** 30]), /is truncated: .* "t" ends at/],
  ["an offset past the file", withTensor([32], 0, 2n ** 63n), /is truncated: .* "t" ends at/],
  ["an offset that is not aligned", withTensor([32], 0, 4), /not aligned to 32/],
  ["part of a block", withTensor([100], 12), /rows of 100, and Q4_K blocks of 256/],
  ["an unknown type", withTensor([32], 200), /is of type 200, which is not supported/],
])("refuses %s in a file of 40 GB, from its first bytes", async (_, bytes, message) => {
  const store = storeOf(bytes, 40e9);
  await expect(readGgufHeader(store, FILE)).rejects.toThrow(message);
  expect(store.bytesRead).toBeLessThan(MIB);
});

it("keeps the byte-order mark that a token begins with, in a header that takes two reads", async () => {
  const tokens = Array.from({ length: 30_000 }, (_, id) => `\ufeff${id}`);
  const bytes = withKey(u32(9), u32(8), u64(tokens.length), Buffer.concat(tokens.map(text)));
  expect((await readGgufHeader(storeOf(bytes), FILE)).metadata.key).toEqual(tokens);
});

const named = (name, change) => (tensor) => (tensor.name === name ? change(tensor) : tensor);

it.each([
  [
    {},
    named("blk.1.ffn_up.weight", (tensor) => ({ ...tensor, offset: 32 })),
    /malformed: ".*" and "blk.1.ffn_up.weight" overlap/,
  ],
  [{}, named("blk.1.ffn_up.weight", () => []), /no tensor "blk.1.ffn_up.weight", which its header calls for/],
  [{}, named("blk.1.ffn_up.weight", (tensor) => [tensor, tensor]), /has "blk.1.ffn_up.weight" twice/],
  [
    {},
    named("output_norm.weight", (tensor) => [tensor, { ...tensor, name: "x\ny" }]),
    /tensor "x\\ny" that this architecture does not use/,
  ],
  [
    {},
    named("output_norm.weight", (tensor) => ({ ...tensor, dtype: "Q8_0" })),
    /is Q8_0, but only a matrix may be quantised/,
  ],
  [
    {},
    named("output.weight", (tensor) => ({ ...tensor, dtype: "TQ1_0" })),
    /is TQ1_0, which is not supported; these tags would work: .*Q4_K_M/,
  ],
  [{ "general.alignment": 0 }, undefined, /general.alignment is 0/],
  [{ "general.architecture": "mamba" }, undefined, /architecture "mamba" is not supported; these are: llama/],
  [{ "general.type": "adapter" }, undefined, /holds "adapter", not a model/],
  [{ "llama.block_count": 2 ** 31 }, undefined, /llama is malformed: block_count/],
  [{ "llama.feed_forward_length": 64 }, undefined, /is \[96,64\], but its header implies \[64,64\]/],
  [{ "llama.expert_count": 8 }, undefined, /llama is malformed: expert_used_count/],
])("refuses a model with %j: %#", async (keys, change, message) => {
  await expect(open(await changedGguf(SMALL, keys, change))).rejects.toThrow(message);
});

it("says that a file is truncated, wherever it ends", async () => {
  const bytes = readFileSync(SMALL);
  const ends = fc.oneof(fc.nat(64), fc.nat(20_000), fc.nat(bytes.length - 1));
  await fc.assert(
    fc.asyncProperty(ends, (end) =>
      expect(contentsOf(bytes.subarray(0, end)))
        .rejects.toThrow(/^m.gguf is truncated/)
        .then(() => true),
    ),
  );
});

it.each(["gguf_qwen3_moe", "gguf_phi3", "gguf_gemma3"])(
  "opens %s with a mutated header, or says in a line why not",
  async (name) => {
    const original = readFileSync(ggufOf(name));
    const { tensors } = await readGgufHeader(storeOf(original), FILE);
    const dataStart = Math.min(...[...tensors.values()].map(({ offset }) => offset));
    // The tokenizer's lists take up most of a header, so the keys before them and the tensors after them are aimed at too.
    const place = fc.oneof(
      fc.nat(1200),
      fc.nat(dataStart - 8),
      fc.integer({ min: dataStart - 3500, max: dataStart - 8 }),
    );
    const patch = fc.oneof(
      fc.uint8Array({ minLength: 1, maxLength: 1 }),
      fc.constantFrom(u32(0), u32(1), u32(2 ** 31), u64(2n ** 64n - 1n)),
    );
    const outcomes = new Set();
    async function opensOrExplains(changes) {
      const bytes = Buffer.from(original);
      for (const [at, value] of changes) bytes.set(value, at);
      try {
        const contents = await contentsOf(bytes);
        for (const { offset } of Object.values(contents.tensors)) expect(offset).toBeLessThan(bytes.length);
        outcomes.add("opened");
      } catch (error) {
        if (!(error instanceof RingletError)) throw error;
        expect(error.message).toMatch(/^[^\n]{10,400}$/);
        outcomes.add(error.message.replace(/\d+|".*"/g, ""));
      }
    }
    await fc.assert(
      fc.asyncProperty(fc.array(fc.tuple(place, patch), { minLength: 1, maxLength: 2 }), opensOrExplains),
      { numRuns: 400 },
    );
    expect(outcomes).toContain("opened");
    expect(outcomes.size).toBeGreaterThan(10);
  },
);
