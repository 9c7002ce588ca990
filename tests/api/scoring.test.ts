// Several choices, echo, log-probabilities and the tokenizer routes, against transformers' logits.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, it } from "vitest";
import { copyOfTiny, logitsOf, maxDifference, referenceOf, tiny } from "../support/fixtures.js";
import { serve } from "../support/processes.js";

const { prompt, greedyText } = referenceOf("llama");
const logprobs = logitsOf("llama").map((row) => {
  const norm = Math.log(row.reduce((mass, logit) => mass + Math.exp(logit), 0));
  return [...row].map((logit) => logit - norm);
});
const best = (row, count) =>
  logprobs[row]
    .slice(0, 505)
    .sort((a, b) => b - a)
    .slice(0, count);
const hi = { messages: [{ role: "user", content: "Hi" }], max_tokens: 8, ignore_eos: true, seed: 3 };
let api;

beforeAll(async () => {
  api = await serve(tiny("llama"), ["--nodes", 2, "--quant", "none"]);
});

it("scores a prompt as transformers does, on a repeat and when the new token ends the text too", async () => {
  for (const extra of [{}, {}, { logit_bias: { 2: 100 } }]) {
    const { choices } = await api.complete({
      prompt: [prompt],
      echo: true,
      logprobs: 1,
      max_tokens: 1,
      temperature: 0,
      ...extra,
    });
    const { token_logprobs, top_logprobs, ...rest } = choices[0].logprobs;
    expect([token_logprobs, top_logprobs, rest.tokens, rest.text_offset].map(({ length }) => length)).toEqual(
      Array(4).fill(46),
    );
    expect([token_logprobs[0], top_logprobs[0]]).toEqual([null, null]);
    expect(
      maxDifference(
        token_logprobs.slice(1, -1),
        prompt.slice(1).map((id, row) => logprobs[row][id]),
      ),
    ).toBeLessThan(1e-4);
    const tops = top_logprobs.slice(1).map((top) => Math.max(...Object.values(top)));
    expect(
      maxDifference(
        tops,
        prompt.map((_, row) => best(row, 1)[0]),
      ),
    ).toBeLessThan(1e-4);
    // An evaluator tells a greedy token by this equality.
    expect(token_logprobs.at(-1) === tops.at(-1)).toBe(!extra.logit_bias);
  }
});

it("scores without generating, with offsets into the text", async () => {
  const { choices, usage } = await api.complete({ prompt: "Rain is wet 🦊", echo: true, logprobs: 0, max_tokens: 0 });
  const [{ text, finish_reason, logprobs: scored }] = choices;
  expect([text, finish_reason, usage.completion_tokens, scored.tokens.length]).toEqual([
    "Rain is wet 🦊",
    "length",
    0,
    usage.prompt_tokens,
  ]);
  expect(scored.tokens.slice(-4)).toEqual(["f0", "9f", "a6", "8a"].map((byte) => `bytes:\\x${byte}`));
  for (let index = 2; index < scored.tokens.length - 4; index++)
    expect(text.startsWith(scored.tokens[index], scored.text_offset[index])).toBe(true);
});

it("reports the distribution before temperature and bias", async () => {
  const { choices } = await api.complete({
    prompt,
    logprobs: 5,
    max_tokens: 1,
    temperature: 1.7,
    logit_bias: { 401: 100 },
  });
  expect(choices[0].logprobs.token_logprobs[0]).toBeCloseTo(logprobs[44][401], 4);
  expect(Object.values(choices[0].logprobs.top_logprobs[0]).sort((a, b) => b - a)).toEqual(
    [...best(44, 5), logprobs[44][401]].map((value) => expect.closeTo(value, 4)),
  );
});

it("orders choices by prompt and then by choice, streamed or not", async () => {
  const body = {
    prompt: ["Light", "Rays of"],
    n: 3,
    echo: true,
    logprobs: 2,
    seed: 5,
    max_tokens: 6,
    ignore_eos: true,
  };
  const { choices, usage } = await api.complete(body);
  expect(choices.map(({ index, text }) => [index, text.slice(0, 4)])).toEqual(
    [0, 1, 2, 3, 4, 5].map((index) => [index, index < 3 ? "Ligh" : "Rays"]),
  );
  expect(new Set(choices.map(({ text }) => text)).size).toBe(6);
  const alone = await Promise.all(body.prompt.map((one) => api.complete({ ...body, prompt: one, n: 1 })));
  expect(alone.map((reply) => reply.choices[0].text)).toEqual([choices[0].text, choices[3].text]);
  expect(usage).toMatchObject({
    prompt_tokens: alone[0].usage.prompt_tokens + alone[1].usage.prompt_tokens,
    completion_tokens: 36,
  });

  const parts = (await api.chunks("/v1/completions", body)).map((chunk) => chunk.choices[0]);
  for (const { index, text, logprobs: whole } of choices) {
    const own = parts.filter((part) => part.index === index);
    expect([own.map((part) => part.text).join(""), own.at(-1).finish_reason]).toEqual([text, "length"]);
    for (const key of ["tokens", "text_offset"]) expect(own.flatMap((part) => part.logprobs[key])).toEqual(whole[key]);
  }
});

it("computes a prompt once for all of its choices", async () => {
  const before = (await api.topology()).totals.cached_tokens;
  const { choices, usage } = await api.complete({ prompt: prompt.with(1, 77), n: 4, max_tokens: 4 });
  expect([choices.length, usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens]).toEqual([4, 45, 0]);
  expect((await api.topology()).totals.cached_tokens - before).toBe(3 * 32);
  expect(await api.text({ prompt, n: 2, temperature: 0, max_tokens: 40, ignore_eos: true })).toBe(greedyText);
});

it("gives chat's choices and log-probabilities alike through the SDK's stream helper", async () => {
  const body = { ...hi, n: 3, logprobs: true, top_logprobs: 2 };
  const summary = ({ choices }) =>
    choices.map(({ index, message, logprobs }) => [index, message.content, logprobs.content.map(({ bytes }) => bytes)]);
  const whole = await api.openai.chat.completions.create(body);
  expect(summary(await api.openai.chat.completions.stream(body).finalChatCompletion())).toEqual(summary(whole));
  const entry = { token: expect.any(String), logprob: expect.any(Number), bytes: expect.any(Array) };
  expect(whole.choices[0].logprobs.content).toEqual(Array(8).fill({ ...entry, top_logprobs: [entry, entry] }));
  expect((await api.chat({ ...hi, logprobs: true })).choices[0].logprobs.content[0].top_logprobs).toEqual([]);
  expect((await api.chat({ ...hi, top_logprobs: 2 })).error.param).toBe("top_logprobs");
  expect((await api.complete({ prompt: "x", best_of: 2 })).error.param).toBe("best_of");
});

it("writes one BOS for a template that has its own", async () => {
  const [{ messages, ids }] = referenceOf("llama").chats;
  expect((await api.chat({ messages, max_tokens: 1 })).usage.prompt_tokens).toBe(ids.length);
});

it("tokenizes and detokenizes", async () => {
  const { tokens } = await api.json("/tokenize", { prompt: "DEFINITIONS", add_special_tokens: false });
  expect(tokens).toEqual(prompt.slice(1, 1 + tokens.length));
  expect((await api.json("/tokenize", { prompt: "DEFINITIONS" })).tokens).toEqual([1, ...tokens]);
  expect((await api.json("/detokenize", { tokens: [...tokens, 2] })).prompt).toBe("DEFINITIONS</s>");
  expect((await api.json("/detokenize", { tokens: [520] })).status).toBe(400);
  const info = await (await fetch(`${api.url}/tokenizer_info`)).json();
  expect(info).toEqual({
    eos_token: "</s>",
    bos_token: "<s>",
    pad_token: null,
    chat_template: expect.stringContaining("[INST]"),
  });
});

it("fills in the middle with a model that has the tokens for it", async () => {
  const folder = copyOfTiny("qwen2");
  const file = join(folder, "tokenizer.json");
  const tokenizer = JSON.parse(readFileSync(file, "utf8"));
  for (const [index, part] of ["prefix", "suffix", "middle"].entries()) {
    tokenizer.added_tokens.push({ ...tokenizer.added_tokens[0], id: 505 + index, content: `<|fim_${part}|>` });
  }
  writeFileSync(file, JSON.stringify(tokenizer));
  const coder = await serve(folder, ["--quant", "none"]);
  expect(await coder.text({ prompt: "a", suffix: "b", seed: 1 })).toBe(
    await coder.text({ prompt: [505, 64, 506, 65, 507], seed: 1 }),
  );
  expect((await coder.complete({ prompt: "a", suffix: "b", logit_bias: { 500: 100 } })).usage.completion_tokens).toBe(
    1,
  );
});
