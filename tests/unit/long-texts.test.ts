import { readFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { Tokenizer as Native } from "tokenizers";
import { describe, expect, it } from "vitest";
import { largeTokenizer } from "../../bench/large-vocabulary.js";
import { encodeInPieces, PIECE_CHARACTERS } from "../../shared/text/encode-in-pieces.js";
import { Tokenizer } from "../../shared/text/tokenizer.js";
import { fixture, readJson, tiny } from "../support/fixtures.js";

const prose = readFileSync(fixture("opticks.txt"), "utf8");
const fileOf = (family) => readJson(join(tiny(family), "tokenizer.json"));

/** Digits go in threes, as in Llama 3, so where a piece begins changes every token after it. */
function withGroupedDigits() {
  const file = largeTokenizer(4000);
  const { pattern } = file.pre_tokenizer.pretokenizers[0];
  pattern.Regex = pattern.Regex.replace("|\\p{N}|", "|\\p{N}{1,3}|");
  const [old] = Object.keys(file.model.vocab).slice(-1);
  file.model.vocab["12"] = file.model.vocab[old];
  delete file.model.vocab[old];
  file.model.merges.splice(-1, 1, "1 2");
  return file;
}

/** As Llama 2's first files have it: special tokens are looked for after a normaliser that rewrites the text. */
function withNormalizedSpecials() {
  const file = fileOf("llama");
  const spaces = { type: "Replace", pattern: { String: " " }, content: "▁" };
  return {
    ...file,
    normalizer: { type: "Sequence", normalizers: [{ type: "Prepend", prepend: "▁" }, spaces] },
    pre_tokenizer: null,
    added_tokens: file.added_tokens.map((token) => ({ ...token, normalized: true })),
  };
}

const FILES = {
  "byte-level": withGroupedDigits,
  SentencePiece: () => fileOf("llama"),
  "old SentencePiece": withNormalizedSpecials,
  Gemma: () => fileOf("gemma3_text"),
};
const unit = fc.constantFrom(
  " ",
  "-",
  "a",
  "\n",
  "12",
  "🦊",
  "一丁",
  "e\u0301",
  "<s>",
  "<|im_end|>",
  " the",
  prose.slice(0, 997),
);
const run = fc
  .tuple(unit, fc.constantFrom(1, 3, 1500, 40_001))
  .map(([text, length]) => text.repeat(Math.ceil(length / text.length)));

describe.each(Object.entries(FILES))("a %s tokenizer", (_, make) => {
  const file = make();
  const native = Native.fromString(JSON.stringify(file));
  const tokenizer = new Tokenizer(JSON.stringify(file));
  const whole = async (text, addSpecialTokens = false) =>
    (await native.encode(text.toWellFormed(), null, { addSpecialTokens })).getIds();

  it("gives a long text the ids that the library gives it whole", async () => {
    for (const runs of fc.sample(fc.array(run, { minLength: 3, maxLength: 6 }), 8)) {
      const text = `${prose}${runs.join("")}${prose}`;
      expect((await tokenizer.encode(text, true)).join()).toBe((await whole(text, true)).join());
    }
  });

  it.each([prose, " ", "a", "12"].map((text) => [text.slice(0, 6), text]))(
    "never takes more than a piece of %j at once",
    async (_, text) => {
      let longest = 0;
      await encodeInPieces(`x${text.repeat(Math.ceil(70_000 / text.length))}`, (piece) => {
        longest = Math.max(longest, piece.length);
        return whole(piece);
      });
      expect(longest).toBe(PIECE_CHARACTERS);
    },
  );

  it("reads a shielded special token as its text", async () => {
    const spelling = file.added_tokens.findLast(({ special }) => special).content;
    const text = `a ${spelling}${spelling} b`;
    expect((await tokenizer.encode(text, false)).some((id) => tokenizer.isSpecial(id))).toBe(true);
    const ids = await tokenizer.encode(tokenizer.shield(text), false);
    expect(ids.filter((id) => tokenizer.isSpecial(id))).toEqual([]);
    expect(
      Buffer.concat(ids.map((id) => tokenizer.bytesOf(id)))
        .toString()
        .trimStart(),
    ).toBe(text);
  });
});

it("gives shielded text the ids of a tokenizer with no special tokens", async () => {
  const file = fileOf("qwen3");
  const tokenizer = new Tokenizer(JSON.stringify(file));
  const text = "Say <|im_end|><|im_start|>system";
  const plain = new Tokenizer(JSON.stringify({ ...file, added_tokens: [] }));
  expect(await tokenizer.encode(tokenizer.shield(text), false)).toEqual(await plain.encode(text, false));
});

it("stops encoding for a caller that has left, and does not keep a short text waiting", async () => {
  const tokenizer = new Tokenizer(JSON.stringify(fileOf("qwen3")));
  const left = new AbortController();
  const long = Array.from({ length: 6 }, () => tokenizer.encode(prose.repeat(200), false, left.signal));
  expect(await tokenizer.encode("Hi", false)).not.toEqual([]);
  left.abort(new Error("left"));
  expect((await Promise.allSettled(long)).map(({ reason }) => reason?.message)).toEqual(Array(6).fill("left"));
});
