import { readFileSync } from "node:fs";
import { join } from "node:path";
import { gunzipSync } from "node:zlib";
import fc from "fast-check";
import { beforeAll, describe, expect, test } from "vitest";
import { recommendedSampling } from "../../gateway/text/recommended-sampling.js";
import { PRE_TOKENIZERS, type PreTokenizer } from "../../shared/checkpoint/gguf/pre-tokenizers.js";
import { textsOf } from "../../shared/checkpoint/gguf/tokenizer.js";
import { RingletError } from "../../shared/errors.js";
import { Tokenizer } from "../../shared/text/tokenizer.js";
import { fixture } from "../support/fixtures.js";

/** tests/reference/record_gguf_tokenizers.py writes these, and can write a folder of whole vocabularies. */
const FOLDER = process.env.GGUF_TOKENIZERS ?? fixture("gguf-tokenizers");
const recordOf = (name) => JSON.parse(gunzipSync(readFileSync(join(FOLDER, `${name}.json.gz`))).toString());

const keyed = (keys) => Object.fromEntries(Object.entries(keys).map(([key, is]) => [`tokenizer.ggml.${key}`, is]));
const tokenizerOf = (metadata) => new Tokenizer(textsOf(metadata)["tokenizer.json"]);
const fileOf = (name, metadata) => JSON.parse(textsOf(metadata)[name]);
const piecesOf = async (tokenizer, text) => (await tokenizer.encode(text, true)).map((id) => tokenizer.pieceOf(id));
const spelled = (tokenizer, ids) => Buffer.concat(ids.map((id) => tokenizer.bytesOf(id))).toString();
const isComposed = (text) => text === text.normalize("NFC");

/** Each with the texts on which llama.cpp may depart from the model's own tokenizer, which Ringlet follows. */
const MODELS: [string, RegExp?][] = [
  ["gpt2"],
  ["smollm2"],
  // It applies merges to words that are in the vocabulary.
  ["smollm3", /Việt|nhiều|việc/],
  // It does not compose characters, and takes `</s>` for a special token.
  ["qwen2", /[\p{M}\u1100-\u11ff]|<\/s>/u],
  // It keeps the space before a mask.
  ["roberta", /\s<mask>/],
  ["llama2"],
  ["phi3"],
  // It finds runs of spaces where the original finds runs of "▁", and takes `</s>` for text.
  ["gemma", /▁▁|<\/s>/],
  ["gemma4"],
  ["granite4"],
  // It does not compose characters.
  ["qwen35", /[\p{M}\u1100-\u11ff]/u],
  // It keeps accents that are characters of their own, and treats Hangul, long words and some controls differently.
  ["minilm", /[\p{M}\p{Script=Hangul}\v\f\x85]|\w{100}/u],
  // It has the wrong unknown token, composes Hangul, and does not take U+0085 for a space.
  ["xlm-roberta", /[𠜎\u1100-\u11ff\x85]/u],
  ["t5", /\x85/],
];

/** llama.cpp's camelCase patterns know only ASCII's case and take no marks, and build 9222's symbols lack "~". */
function splitsRoughly(patterns, text) {
  if (patterns.join().includes("{S}")) return text.includes("~");
  // Its code for Kimi's pattern does not split camelCase at all.
  if (patterns.join().includes("{Han}") && /[a-z][A-Z]/.test(text)) return true;
  return patterns.join().includes("{Lo}") && /\p{M}|(?![A-Z])\p{Lu}|[^\P{Ll}a-z][A-Z]/u.test(text);
}

describe.each(MODELS)("%s's vocabulary", (name, departs) => {
  const { metadata, cases, pair } = recordOf(name);
  let tokenizer: Tokenizer;
  beforeAll(() => {
    tokenizer = tokenizerOf(metadata);
  });

  test("gives transformers' ids, and llama.cpp's where the two agree", async () => {
    for (const { text, transformers, llama_cpp } of cases) {
      const ids = await tokenizer.encode(text, true);
      expect(ids, JSON.stringify(text)).toEqual(transformers);
      if (!departs?.test(text)) expect(ids, JSON.stringify(text)).toEqual(llama_cpp ?? transformers);
    }
  });

  test("frames a pair", async () => {
    const texts = await Promise.all(pair.texts.map((text) => tokenizer.encode(text, false)));
    const framed = (await tokenizer.frame(2)).flatMap((part) =>
      "id" in part ? [[part.id, part.typeId]] : texts[part.text].map((id) => [id, part.typeId]),
    );
    expect(framed.map(([id]) => id)).toEqual(pair.ids);
    // Decoders have no embeddings for types.
    if (metadata["general.architecture"] === "bert") expect(framed.map(([, type]) => type)).toEqual(pair.types);
  });

  test.runIf(["smollm3", "qwen2", "llama2", "gemma", "gemma4"].includes(name))(
    "spells shielded texts back",
    async () => {
      for (const { text } of cases.filter(({ text }) => text && isComposed(text) && !text.includes("▁"))) {
        const ids = await tokenizer.encode(tokenizer.shield(text), false);
        expect(ids.filter((id) => tokenizer.isSpecial(id))).toEqual([]);
        expect(spelled(tokenizer, ids)).toBe(tokenizer.prefixesSpace ? ` ${text}` : text);
      }
    },
  );
});

test("every pre-tokenizer splits as llama.cpp's does", async () => {
  const { metadata, texts, groups } = recordOf("splitting");
  const recorded = groups.flatMap(({ names }) => names);
  // The llama.cpp that made the record is older than MiniCPM5.
  expect([...PRE_TOKENIZERS.keys()].filter((name) => !recorded.includes(name) && name !== "minicpm5")).toEqual([]);
  for (const { names, ids } of groups) {
    // Names that share a row of the table need one check.
    const rows = new Map<PreTokenizer, string>(names.map((name) => [PRE_TOKENIZERS.get(name), name]));
    for (const [{ patterns, composes }, pre] of rows) {
      const tokenizer = tokenizerOf({ ...metadata, ...keyed({ pre }) });
      const encoded = await tokenizer.encodeAll(texts, 4096);
      const isComparable = (text) => !splitsRoughly(patterns, text) && (!composes || isComposed(text));
      const differing = texts.filter((text, at) => isComparable(text) && `${encoded[at].ids}` !== `${ids[at]}`);
      expect.soft(differing, pre).toEqual([]);
    }
  }
});

const BPE = { model: "gpt2", pre: "qwen2", tokens: ["a", "b", "ab"], merges: ["a b"] };

/** The same, with more tokens by `token_type`. */
function bpeWith(more: [string, number][], keys = {}) {
  const tokens = [...BPE.tokens, ...more.map(([text]) => text)];
  return keyed({ ...BPE, tokens, token_type: [1, 1, 1, ...more.map(([, type]) => type)], ...keys });
}

describe("tokens", () => {
  test("a user-defined token is whole, is not special, and is spelled as it is", async () => {
    const tokenizer = tokenizerOf(bpeWith([["<é think>", 4]]));
    expect(await tokenizer.encode(tokenizer.shield("ab<é think>"), false)).toEqual([2, 3]);
    expect([tokenizer.isSpecial(3), spelled(tokenizer, [3])]).toEqual([false, "<é think>"]);
  });

  test.each([2, 4, 5])("padding of type %i, duplicates and empty tokens keep the later ids in place", async (type) => {
    const tokenizer = tokenizerOf(
      bpeWith([
        ["[PAD3]", type],
        ["ab", 1],
        ["", 3],
        ["<x>", 3],
        ["<x>", 3],
        ["<y>", 4],
      ]),
    );
    expect(await tokenizer.encode("ab[PAD3]<x><y>", false)).toEqual([2, 6, 8]);
    expect(spelled(tokenizer, [3, 4, 5])).toBe("");
  });

  test("Gemma 4's markers are special, and its first token is added, whatever the file says", async () => {
    const { metadata } = recordOf("gemma4");
    const tokenizer = tokenizerOf({ ...metadata, ...keyed({ add_bos_token: false }) });
    const markers = ['<|"|>', "<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<tool_response|>"];
    expect(await piecesOf(tokenizer, markers.join(""))).toEqual(["<bos>", ...markers]);
    const ids = await tokenizer.encode(markers.join(""), false);
    expect(ids.filter((id) => !tokenizer.isSpecial(id))).toEqual([]);
  });

  test("merges make no special token, and need not have their tokens", async () => {
    const tokenizer = tokenizerOf(bpeWith([["ba", 3]], { merges: ["b a", "a z", "a a"] }));
    expect(await tokenizer.encode(tokenizer.shield("ba"), false)).toEqual([1, 0]);
  });

  test("SentencePiece merges by id where every score is the same", async () => {
    const tokens = ["<unk>", "<s>", "</s>", "▁▁", "▁a", "bc", "ab", "▁", "a", "b", "c"];
    const tokenizer = tokenizerOf(keyed({ model: "llama", tokens, scores: tokens.map(() => -1000) }));
    expect(await piecesOf(tokenizer, " a")).toEqual(["<s>", "▁", "▁a"]);
    expect(await piecesOf(tokenizer, "cabc")).toEqual(["<s>", "▁", "c", "a", "bc"]);
  });

  test("WordPiece keeps capitals if the file says so, or else if the vocabulary has them", async () => {
    const tokens = ["[UNK]", "[CLS]", "[SEP]", "▁to", "▁To", "p"];
    const cased = { model: "bert", tokens, token_type: [3, 3, 3, 1, 1, 1] };
    expect(await piecesOf(tokenizerOf(keyed(cased)), "Top")).toEqual(["[CLS]", "To", "##p", "[SEP]"]);
    const lowered = tokenizerOf(keyed({ ...cased, "normalizer.lowercase": true }));
    expect(await piecesOf(lowered, "Tóp")).toEqual(["[CLS]", "to", "##p", "[SEP]"]);
  });

  test("Unigram without a space prefix keeps one space between words", async () => {
    const tokens = ["<pad>", "</s>", "<unk>", "[PAD3]", "a", "▁a", "a"];
    const keys = { tokens, token_type: [3, 3, 2, 5, 1, 1, 1], scores: tokens.map(() => -1) };
    const tokenizer = tokenizerOf(keyed({ model: "t5", ...keys, remove_extra_whitespaces: true }));
    expect(await tokenizer.encode("  a   a ", true)).toEqual([4, 5, 1]);
  });
});

describe("settings", () => {
  const endsOf = (metadata) => fileOf("generation_config.json", metadata).eos_token_id;

  test("a reply ends at the declared tokens, and at those spelled as ends", () => {
    const more: [string, number][] = [
      ["<e>", 3],
      ["<t>", 3],
      ["<m>", 3],
      ["<|im_end|>", 1],
      ["</s>", 4],
      ["<|fim_pad|>", 3],
    ];
    const metadata = bpeWith(more, { eos_token_id: 3, eot_token_id: 4, eom_token_id: 5 });
    expect(endsOf(metadata)).toEqual([3, 4, 5, 6]);
    expect(tokenizerOf(metadata).isSpecial(6)).toBe(true);
  });

  test("a reply ends at each token in Ollama's list", () => {
    const more: [string, number][] = ["<e>", "<|user|>", "<x>", "<|observation|>"].map((text) => [text, 3]);
    expect(endsOf(bpeWith(more, { eos_token_id: 3, eos_token_ids: [3, 4, 6] }))).toEqual([3, 4, 6]);
  });

  test("suppressed tokens are passed on, if they are in the vocabulary", () => {
    const suppressedOf = (keys) => fileOf("generation_config.json", keyed({ ...BPE, ...keys })).suppress_tokens;
    expect(suppressedOf({ suppress_tokens: [2, -1, 0, 3] })).toEqual([2, 0]);
    expect(suppressedOf({})).toBeUndefined();
  });

  test("<|end|> ends a reply, except in the Harmony format", () => {
    expect(endsOf(bpeWith([["<|end|>", 3]]))).toEqual([3]);
    expect(
      endsOf(
        bpeWith([
          ["<|end|>", 3],
          ["<|return|>", 3],
          ["<|call|>", 3],
        ]),
      ),
    ).toEqual([4, 5]);
  });

  test.each(["<turn|>", "<|tool_response>", "[e~["])("%s ends a reply, though it is only an added token", (text) => {
    expect(endsOf(bpeWith([[text, 4]]))).toEqual([3]);
  });

  test("markers, BOS and templates", async () => {
    const more: [string, number][] = [
      ["<s>", 3],
      ["</s>", 3],
    ];
    const ids = { pre: "llama-bpe", bos_token_id: 3, eos_token_id: 4, padding_token_id: 2 ** 32 - 1 };
    const plain = { ...bpeWith(more, ids), "tokenizer.chat_template": "plain" };
    const config = { bos_token: "<s>", eos_token: "</s>", add_bos_token: true, chat_template: "plain" };
    expect(fileOf("tokenizer_config.json", plain)).toEqual(config);
    expect(await tokenizerOf(plain).encode("ab", true)).toEqual([3, 2]);
    expect(await tokenizerOf({ ...plain, ...keyed({ add_bos_token: false }) }).encode("ab", true)).toEqual([2]);
    expect(
      fileOf("tokenizer_config.json", { ...plain, "tokenizer.chat_template.tool_use": "tools" }).chat_template,
    ).toEqual([
      { name: "default", template: "plain" },
      { name: "tool_use", template: "tools" },
    ]);
  });

  test("recommended sampling", () => {
    const sampling = { temp: Math.fround(0.6), top_k: 20, top_p: "most", min_p: 0, penalty_repeat: Math.fround(1.05) };
    const keys = Object.entries(sampling).map(([key, value]) => [`general.sampling.${key}`, value]);
    const config = textsOf({ ...keyed(BPE), ...Object.fromEntries(keys) })["generation_config.json"];
    expect(recommendedSampling(config)).toEqual({ temperature: 0.6, top_k: 20, min_p: 0, repetition_penalty: 1.05 });
  });
});

describe("a bad header", () => {
  const UNIGRAM = { model: "t5", scores: [0, 0, 0], unknown_token_id: 2 };
  const many = (count, make) => Array.from({ length: count }, (_, at) => make(at));

  test.each([
    [{ model: undefined }, "has no tokenizer"],
    [{ model: "rwkv" }, 'tokenizer "rwkv" is not supported'],
    [{ pre: "constructor" }, 'pre-tokenizer "constructor" is not supported'],
    [{ tokens: [] }, "has no tokens"],
    [{ tokens: many(1e6, () => 1) }, "tokens: expected a list"],
    [{ tokens: ["a".repeat(1e6)] }, "none longer than 4096"],
    [{ tokens: many(5000, () => "a".repeat(4000)) }, "tokens have 20000000 characters"],
    [{ tokens: many(2e5, String), token_type: many(2e5, () => 3) }, "200000 special and added tokens"],
    [{ token_type: [1] }, "3 tokens, but 1 entries in token_type"],
    [{ merges: undefined }, "has no merges"],
    [{ merges: ["ab"] }, 'merge "ab" is not two tokens'],
    [{ eos_token_id: "2" }, "eos_token_id: Invalid input"],
    [{ suppress_tokens: ["a"] }, "suppress_tokens: expected a list"],
    [{ model: "llama", scores: [0, Number.NaN, 0] }, "scores: expected a list"],
    [{ model: "llama", tokens: many(4000, (at) => "a".repeat(at + 1)) }, "too many long tokens"],
    [{ model: "bert" }, "lacks one of [CLS]"],
    [{ model: "t5" }, "has no scores"],
    [{ ...UNIGRAM, unknown_token_id: 3 }, "has no unknown token"],
    [{ ...UNIGRAM, precompiled_charsmap: [4, 0, 0, 0, 0, 4, 0, 0, 0] }, "charsmap is damaged"],
  ])("gets one line (%#)", (keys, message) => {
    expect(() => textsOf(keyed({ ...BPE, ...keys }))).toThrow(message);
  });

  test("with a damaged character map is refused, or still encodes", async () => {
    const { metadata, cases } = recordOf("t5");
    const map = metadata["tokenizer.ggml.precompiled_charsmap"];
    const text = cases
      .slice(0, 100)
      .map(({ text }) => text)
      .join(" ");
    const damage = fc.array(fc.tuple(fc.nat(2000), fc.nat(255)), { minLength: 1, maxLength: 3 });
    for (const changes of fc.sample(damage, { seed: 1, numRuns: 20 })) {
      const damaged = Object.assign([...map], Object.fromEntries(changes));
      await encodesOrIsRefused({ ...BPE, ...UNIGRAM, precompiled_charsmap: damaged }, text);
    }
  });

  test("with any tokens, types and ids is refused, or still encodes", async () => {
    const text = fc.constantFrom(
      "",
      " ",
      "  ",
      "a",
      "aa",
      "▁",
      "▁▁",
      "▁a",
      "<s>",
      "[PAD1]",
      "__proto__",
      "<0x61>",
      "##a",
    );
    const eight = (item) => fc.array(item, { minLength: 8, maxLength: 8 });
    const id = fc.integer({ min: -1, max: 8 });
    const headers = fc.record({
      model: fc.constantFrom("gpt2", "llama", "bert", "t5"),
      tokens: eight(text),
      token_type: eight(fc.nat(7)),
      scores: eight(fc.integer()),
      merges: fc.array(
        fc.tuple(text, text).map((pair) => pair.join(" ")),
        { maxLength: 2 },
      ),
      bos_token_id: id,
      eos_token_id: id,
      unknown_token_id: id,
      add_bos_token: fc.boolean(),
      add_eos_token: fc.boolean(),
    });
    for (const keys of fc.sample(headers, { seed: 1, numRuns: 400 })) await encodesOrIsRefused(keys, "aa  a<s> z");
  });

  async function encodesOrIsRefused(keys, text) {
    let texts: Record<string, string>;
    try {
      texts = textsOf(keyed(keys));
    } catch (error) {
      return expect(error).toBeInstanceOf(RingletError);
    }
    const ids = await new Tokenizer(texts["tokenizer.json"]).encode(text, true);
    expect(Math.max(...ids)).toBeLessThan(keys.tokens.length);
  }
});
