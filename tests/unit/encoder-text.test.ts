// The tokenizers of encoders, and the pure parts of their tasks.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { Tokenizer as NativeTokenizer } from "tokenizers";
import { describe, expect, it } from "vitest";
import { CodePoints } from "../../gateway/tasks/code-points.js";
import { cutToFit } from "../../gateway/tasks/fitting.js";
import { highest } from "../../gateway/tasks/scores.js";
import { Detokenizer } from "../../gateway/text/detokenizer.js";
import { decodeText } from "../../shared/format.js";
import { buildTokenizer } from "../../shared/text/build-tokenizer.js";
import { PIECE_CHARACTERS } from "../../shared/text/encode-in-pieces.js";
import { framed } from "../../shared/text/frame.js";
import { Tokenizer } from "../../shared/text/tokenizer.js";
import { wordPieceTokenizer } from "../../shared/text/word-piece.js";
import { fixture, readJson } from "../support/fixtures.js";

const PROSE = readFileSync(fixture("opticks.txt"), "utf8");
const ACCENTS = "Größe 🦊 of a naïve Café, cafe\u0301 and ﬁne 光!";
const FOLDERS = [
  ...["bert_mask", "roberta_mask", "xlmr_classify", "qwen3_embed"].map((name) => `encoders/${name}`),
  "vision/clip",
  "vision/siglip",
];
const jsonOf = (folder) => readFileSync(fixture(folder, "tokenizer.json"), "utf8");

function textOf(tokenizer, ids) {
  const detokenizer = new Detokenizer(tokenizer, true);
  return ids.map((id) => detokenizer.push(id)).join("");
}

describe.each(FOLDERS)("%s", (folder) => {
  const tokenizer = new Tokenizer(jsonOf(folder));
  const native = NativeTokenizer.fromString(jsonOf(folder));

  it("frames a text and a pair as the library does", async () => {
    for (const texts of [[ACCENTS], ["What is light?", ACCENTS], ["", "a"]]) {
      const encoded = (await tokenizer.encodeAll(texts, 1000)).map(({ ids }) => ids);
      const expected = await native.encode(texts[0], texts[1]);
      expect(framed(await tokenizer.frame(texts.length), ...encoded)).toMatchObject({
        ids: expected.getIds(),
        typeIds: expected.getTypeIds(),
      });
    }
  });

  it("gives a long text, in parts, the tokens and places of the whole", async () => {
    const text = `${ACCENTS} ${PROSE.slice(0, 9000)}\n`.repeat(4);
    const whole = await native.encode(text, null, { addSpecialTokens: false });
    const { ids, starts, ends, words } = await tokenizer.locate(text, Infinity);
    expect(ids.join()).toBe(whole.getIds().join());
    // SigLIP strips the space that begins a part, and no task asks where its tokens are.
    if (folder !== "vision/siglip")
      expect(starts.map((start, at) => [start, ends[at]]).join()).toBe(whole.getOffsets().join());
    const newWords = (numbers) => numbers.map((word, at) => word !== numbers[at - 1]).join();
    expect(newWords(words)).toBe(newWords(whole.getWordIds()));

    const [all] = await tokenizer.encodeAll([text], Infinity);
    expect([all.whole, all.ids.join()]).toEqual([true, ids.join()]);
    const [beginning] = await tokenizer.encodeAll([text], 100);
    expect([beginning.whole, beginning.ids.slice(0, 101)]).toEqual([false, ids.slice(0, 101)]);
  });

  it("spells words out", async () => {
    expect(textOf(tokenizer, await tokenizer.encode("the rays of light", false)).trimEnd()).toBe("the rays of light");
  });
});

it.each([" ", "a", "🦊", "光，", "\0"])("never hands the library more than a piece of a run of %j", async (run) => {
  const built = buildTokenizer(jsonOf("encoders/bert_mask"));
  const given = [];
  const noting =
    (method) =>
    (texts, ...rest) => {
      given.push(...[texts].flat());
      return built[method](texts, ...rest);
    };
  const tokenizer = new Tokenizer({
    ...built,
    ...Object.fromEntries(["encode", "encodeBatch", "locate"].map((name) => [name, noting(name)])),
  });
  const text = `b${run.repeat(2 * PIECE_CHARACTERS)}`;
  await Promise.all([tokenizer.encodeAll([text], 512), tokenizer.locate(text, 512)]);
  expect(Math.max(...given.map(({ length }) => length))).toBeLessThanOrEqual(PIECE_CHARACTERS);
  expect(given.every((part) => part.isWellFormed())).toBe(true);
});

it("encodes a chat's text while a large batch is stuck", async () => {
  const built = buildTokenizer(jsonOf("encoders/bert_mask"));
  let release;
  const released = new Promise((resolve) => (release = resolve));
  const tokenizer = new Tokenizer({ ...built, encodeBatch: (texts) => released.then(() => built.encodeBatch(texts)) });
  const batch = tokenizer.encodeAll(Array(40).fill(PROSE.slice(0, 1000)), 512);
  expect(await tokenizer.encode("", true)).toEqual([2, 3]);
  release();
  expect(await batch).toHaveLength(40);
});

it.each(["bert_mask", "xlmr_classify"])("reads %s's tokenizer.json in its oldest form", async (name) => {
  const {
    model: { type, ...model },
    ...rest
  } = JSON.parse(jsonOf(`encoders/${name}`));
  const old = JSON.stringify({ ...rest, model }).replaceAll(
    '"prepend_scheme":"always","split":true',
    '"add_prefix_space":true',
  );
  const tokenizer = new Tokenizer(old);
  const { cases } = readJson(fixture("encoders", name, "reference.json"));
  expect(await tokenizer.encode(cases[4].text, true)).toEqual(cases[4].ids);
  expect(textOf(tokenizer, await tokenizer.encode("the rays", false))).toBe("the rays");
});

describe("a repository with only vocab.txt", () => {
  const folder = fixture("encoders/bert_mask");
  const vocabulary = readFileSync(join(folder, "vocab.txt"), "utf8");
  const { cases } = readJson(join(folder, "reference.json"));
  const tokenizerOf = (files) => new Tokenizer(wordPieceTokenizer({ "vocab.txt": vocabulary, ...files }));

  it("gives transformers' ids, whatever ends its lines", async () => {
    const fromWindows = decodeText(Buffer.from(`\ufeff${vocabulary.replaceAll("\n", "\r\n")}`));
    for (const text of [vocabulary, vocabulary.trimEnd(), fromWindows]) {
      const tokenizer = tokenizerOf({ "vocab.txt": text });
      expect([tokenizer.size, tokenizer.idOf("[PAD]")]).toEqual([500, 0]);
      for (const { text, ids } of cases) expect(await tokenizer.encode(text, true)).toEqual(ids);
    }
  });

  it("numbers added tokens as their files do", async () => {
    const config = { added_tokens_decoder: { 502: { content: "[E]", special: true } } };
    const tokenizer = tokenizerOf({
      "added_tokens.json": JSON.stringify({ zeta: 501, covid: 500 }),
      "tokenizer_config.json": JSON.stringify(config),
    });
    expect(await tokenizer.encode("COVID zeta [E]", true)).toEqual([2, 500, 501, 502, 3]);
    expect([500, 502].map((id) => tokenizer.isSpecial(id))).toEqual([false, true]);
  });

  it("refuses what it would tokenize wrongly", () => {
    const japanese = JSON.stringify({ tokenizer_class: "BertJapaneseTokenizer" });
    expect(() => tokenizerOf({ "tokenizer_config.json": japanese })).toThrow(/"BertJapaneseTokenizer" is not plain/);
    expect(() => tokenizerOf({ "vocab.txt": "a\nb\n" })).toThrow(/vocab.txt lacks "\[SEP\]"/);
  });
});

it.each([
  [1, 2, 1],
  [2, 2, 1],
  [3, 2, 2],
  [9, 8, 2],
  [8, 9, 1],
])("cuts a pair of %i and %i tokens to three as transformers does", (first, second, kept) => {
  const cut = cutToFit([Array(first).fill(0), Array(second).fill(1)], 3);
  expect(cut.map(({ length }) => length)).toEqual([kept, 3 - kept]);
});

it("finds the highest scores as a stable sort does", () => {
  fc.assert(
    fc.property(
      fc.array(fc.integer({ min: -5, max: 5 }), { maxLength: 60, size: "max" }),
      fc.integer({ min: 1, max: 9 }),
      (scores, count) => {
        expect(highest(scores, count)).toEqual(
          [...scores.keys()].sort((a, b) => scores[b] - scores[a]).slice(0, count),
        );
      },
    ),
  );
});

it("slices by code point", () => {
  const characters = fc.array(fc.constantFrom("a", "é", "🦊", "\ud800"));
  fc.assert(
    fc.property(characters, fc.nat(12), fc.nat(12), (some, start, more) => {
      expect(new CodePoints(some.join("")).slice(start, start + more)).toBe(some.slice(start, start + more).join(""));
    }),
  );
});
