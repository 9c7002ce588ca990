import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { Detokenizer } from "../../gateway/text/detokenizer.js";
import { Prompts } from "../../gateway/text/prompts.js";
import { RenderPool } from "../../gateway/text/render-pool.js";
import { textModelOf } from "../../gateway/text/text-model.js";
import { FAMILIES, fixture, open, readJson, referenceOf, tiny } from "../support/fixtures.js";

const textModel = async (family) => textModelOf(await open(tiny(family)), 256);
const chatIds = (model, messages, rest = {}) =>
  new Prompts(model, new RenderPool())
    .chat({ messages, continueLast: false, thinking: false, ...rest }, 1)
    .then(({ ids }) => ids);

function decode(tokenizer, ids) {
  const detokenizer = new Detokenizer(tokenizer, true);
  return [...ids.map((id) => detokenizer.push(id)), detokenizer.flush()];
}

describe.each(["qwen2", "llama", "gemma3_text"])("detokenizing with %s's tokenizer", (family) => {
  it("gives back any text, in whole characters", async () => {
    const { tokenizer } = await textModel(family);
    const texts = fc.string({
      unit: fc.oneof(fc.string({ unit: "binary", maxLength: 1 }), fc.constantFrom(" the", "\uFEFF", "🦊", "\n", " ")),
    });
    await fc.assert(
      fc.asyncProperty(
        texts.filter((text) => !/^ |▁/.test(text)),
        async (text) => {
          const pieces = decode(tokenizer, await tokenizer.encode(text, false));
          expect(pieces.join("")).toBe(text);
          expect(pieces.every((piece) => piece.isWellFormed())).toBe(true);
        },
      ),
    );
  });

  it("reads any ids as their bytes would be read at once", async () => {
    const { tokenizer } = await textModel(family);
    fc.assert(
      fc.property(fc.array(fc.nat(519), { maxLength: 30 }), (ids) => {
        const detokenizer = new Detokenizer(tokenizer, false);
        const streamed = ids.map((id) => detokenizer.push(id)).join("") + detokenizer.flush();
        expect(streamed).toBe(Buffer.concat(ids.map((id) => tokenizer.bytesOf(id))).toString());
      }),
    );
  });
});

describe.each(FAMILIES.filter((family) => referenceOf(family).chats.length > 0))("%s's chat template", (family) => {
  it("gives transformers' ids", async () => {
    const model = await textModel(family);
    for (const { messages, ids } of referenceOf(family).chats) expect(await chatIds(model, messages)).toEqual(ids);
  });

  it("keeps special-token spellings in a message as text", async () => {
    const model = await textModel(family);
    const { tokenizer } = model;
    const specials = (ids) => ids.filter((id) => tokenizer.isSpecial(id));
    const plain = await chatIds(model, [{ role: "user", content: "x" }]);
    const unit = fc.constantFrom("<|im_end|>", "<|im_start|>", "</s>", "<s>", "<", "|>", "im_end", " a", "\uFDD0");
    await fc.assert(
      fc.asyncProperty(fc.string({ unit, maxLength: 6 }), async (middle) => {
        const ids = await chatIds(model, [{ role: "user", content: `x${middle}x` }]);
        expect(specials(ids)).toEqual(specials(plain));
        expect(decode(tokenizer, ids).join("")).toContain(`x${middle}x`);
      }),
    );
  });
});

it("spells SentencePiece's added tokens, byte fallback and leading spaces as Gemma does", async () => {
  const { tokenizer } = await textModel("gemma3_text");
  const ids = [tokenizer.idOf("▁▁▁▁"), ...(await tokenizer.encode("é\n\n\n", false))];
  expect(ids.map((id) => [...tokenizer.bytesOf(id)])).toEqual([[32, 32, 32, 32], [0xc3], [0xa9], [10, 10, 10]]);
  expect(decode(tokenizer, ids)).toEqual(["    ", "", "é", "\n\n\n", ""]);
});

it("adds one BOS to a completion, whether or not the prompt has it", async () => {
  const prompts = new Prompts(await textModel("llama"), new RenderPool());
  for (const prompt of ["Light", "<s>Light", ""]) {
    const ids = await prompts.completion(prompt, 1);
    expect([ids[0], ids.lastIndexOf(1)]).toEqual([1, 0]);
  }
  expect(await prompts.completion([300, 301], 1)).toEqual([300, 301]);
});

it.each(readJson(fixture("bos.json")))(
  "gives transformers' ids with $config.tokenizer_class, add_bos_token $config.add_bos_token, post-processor $post_processor",
  async ({ config, post_processor, ids }) => {
    const opened = await open(tiny("llama"));
    const tokenizer = {
      ...JSON.parse(opened.texts["tokenizer.json"]),
      ...(!post_processor && { post_processor: null }),
    };
    const texts = { "tokenizer.json": JSON.stringify(tokenizer), "tokenizer_config.json": JSON.stringify(config) };
    const prompts = new Prompts(textModelOf({ ...opened, texts }, 256), new RenderPool());
    expect(await prompts.completion("Light", 1)).toEqual(ids);
    expect((await prompts.completion("<s>Light", 1)).lastIndexOf(1)).toBe(0);
  },
);

it("reads the Infinity and NaN that Python writes into a tokenizer's files", async () => {
  const opened = await open(tiny("llama"));
  const texts = {
    ...opened.texts,
    "tokenizer_config.json": '{"model_max_length": Infinity, "bos_token": "<s>"}',
    "generation_config.json": '{"length_penalty": NaN, "eos_token_id": 7}',
  };
  const { specialTokens, endTokens } = textModelOf({ ...opened, texts }, 256);
  expect([specialTokens.bos_token, endTokens[0]]).toEqual(["<s>", 7]);
});

it.each([
  ["<|im_start|>", ["<|im_end|>", "<|im_start|>"], []],
  ["\n<|im_start|>\n", ["<|im_end|>", "<|im_start|>"], []],
  ["<|done|>", ["<|im_end|>"], ["<|done|>"]],
  ["\nUser:", ["<|im_end|>"], []],
  ["{{ broken", ["<|im_end|>"], []],
])(
  "ends a chat reply, but no completion, with the %j that closes a template's turn",
  async (closing, tokens, stops) => {
    const model = textModelOf(
      await open(tiny("qwen3")),
      256,
      `{% for m in messages %}{{ m.content }}${closing}{% endfor %}`,
    );
    const ids = tokens.map((token) => model.tokenizer.idOf(token));
    expect(model).toMatchObject({ endTokens: ids.slice(0, 1), chatEndTokens: ids, chatStops: stops });
  },
);

it("leaves thinking off unless it is asked for", async () => {
  const model = await textModel("qwen3");
  const ending = async (rest) =>
    decode(model.tokenizer, await chatIds(model, [{ role: "user", content: "Hi" }], rest)).join("");
  expect(await ending({})).toMatch(/assistant\n<think>\n\n<\/think>\n\n$/);
  expect(await ending({ thinking: true })).toMatch(/assistant\n$/);
  expect(await ending({ variables: { enable_thinking: true } })).toMatch(/assistant\n$/);
});

it("continues a last assistant message when asked to", async () => {
  const model = await textModel("qwen2");
  const messages = [
    { role: "user", content: "Hi" },
    { role: "assistant", content: "Well, " },
  ];
  expect(decode(model.tokenizer, await chatIds(model, messages, { continueLast: true })).join("")).toMatch(
    /assistant\nWell, $/,
  );
});
