// Real models on two nodes, against transformers, and the faults that other servers have shipped.

import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, it } from "vitest";
import { FULL, fixture, GPT2, REAL_CACHE, readJson, SMOLLM2, scratch } from "../support/fixtures.js";
import { freePort, run, serve, stopAll } from "../support/processes.js";

const smollm2 = readJson(fixture("smollm2.json"));
const gpt2 = readJson(fixture("gpt2.json"));
const user = (content) => ({ messages: [{ role: "user", content }] });

async function start(model, quant, ...flags) {
  await stopAll();
  const ringPort = await freePort();
  const ring = ["--nodes", 2, "--ring-port", ringPort];
  const api = await serve(model, [...ring, "--quant", quant, "--cache-dir", REAL_CACHE, ...flags]);
  async function evaluate(characters = Infinity) {
    const file = join(scratch(), "text.txt");
    writeFileSync(file, readFileSync(fixture("opticks.txt"), "utf8").slice(0, characters));
    const { output } = await run(["eval", file, "--join", `127.0.0.1:${ringPort}`, "--window", 512, "--json"]);
    return JSON.parse(output);
  }
  return Object.assign(api, { evaluate });
}

describe.each([smollm2, gpt2])("$model with --quant none", (reference) => {
  let api;
  beforeAll(async () => {
    api = await start(reference.model, "none");
  });

  it("gives transformers' greedy text from transformers' number of prompt tokens", async () => {
    const { prompt, ids, text } = reference.completion;
    for (const given of [prompt, ids]) {
      const reply = await api.openai.completions.create({ prompt: given, temperature: 0, max_tokens: 32 });
      expect([reply.choices[0].text, reply.usage.prompt_tokens]).toEqual([text, ids.length]);
    }
    for (const { messages, ids, greedy, text } of reference.chats) {
      const { choices, usage } = await api.openai.chat.completions.create({ messages, temperature: 0, max_tokens: 32 });
      expect([choices[0].message.content, usage.prompt_tokens, usage.completion_tokens]).toEqual([
        text,
        ids.length,
        greedy.length,
      ]);
    }
  });

  it("gives transformers' loss", async () => {
    const { tokens, loss } = await api.evaluate(reference.opening.characters);
    expect(tokens).toBe(reference.opening.tokens);
    expect(loss).toBeCloseTo(reference.opening.loss, 4);
  });
});

describe("GPT-2 with int8", () => {
  let api;
  beforeAll(async () => {
    api = await start(GPT2, "int8");
  });
  const force = (id) => ({ prompt: "x", logit_bias: { [id]: 100 }, temperature: 0 });
  const streamed = async (body) => (await api.chunks("/v1/completions", body)).map(({ choices }) => choices[0]);

  it.runIf(FULL)("stays within 1% of the unquantised perplexity", async () => {
    expect(Math.abs((await api.evaluate()).perplexity / Math.exp(gpt2.opticks.loss) - 1)).toBeLessThan(0.01);
  });

  it("streams characters that take several tokens whole", async () => {
    const body = { prompt: "🦊".repeat(8), max_tokens: 12, temperature: 0 };
    const joined = (await streamed(body)).map(({ text }) => text).join("");
    expect(joined).toBe(await api.text(body));
    expect(joined).toMatch(/^🦊[^\uFFFD]*\uFFFD?$/u);
    expect(await api.text({ ...force(172), max_tokens: 3 })).toBe("\uFFFD".repeat(3));
  });

  it("leaks no part of a stop string", async () => {
    const choices = await streamed({ ...force(64), stop: ["aaa"], max_tokens: 8 });
    expect(choices.map(({ text, finish_reason }) => [text, finish_reason])).toEqual([["", "stop"]]);
    expect(await api.text({ ...force(64), stop: "aaa", max_tokens: 2 })).toBe("aa");
    expect(await api.text({ ...force(262), stop: "he", max_tokens: 8 })).toBe(" t");
  });

  it("hides and counts the end token, and honours ignore_eos and min_tokens", async () => {
    const outcome = async (extra) => {
      const { choices, usage } = await api.complete({ ...force(50256), max_tokens: 6, ...extra });
      return [choices[0].text !== "", choices[0].finish_reason, usage.completion_tokens];
    };
    expect(await outcome({})).toEqual([false, "stop", 1]);
    expect(await outcome({ ignore_eos: true })).toEqual([false, "length", 6]);
    expect(await outcome({ ignore_eos: true, stop: "<|endoftext|>" })).toEqual([false, "stop", 1]);
    expect(await outcome({ min_tokens: 3 })).toEqual([true, "stop", 4]);
  });

  it("scores an echoed prompt, whatever token comes next", async () => {
    for (const extra of [{}, { logit_bias: { 50256: 100 } }]) {
      const { choices } = await api.complete({
        prompt: [[64, 262, 64, 262]],
        echo: true,
        logprobs: 1,
        max_tokens: 1,
        temperature: 0,
        ...extra,
      });
      expect(Object.values(choices[0].logprobs).map(({ length }) => length)).toEqual([5, 5, 5, 5]);
    }
  });

  it("starts an empty prompt from the document separator", async () => {
    expect(await api.text({ prompt: "", temperature: 0 })).toBe(await api.text({ prompt: [50256], temperature: 0 }));
  });
});

describe("SmolLM2 with int8", () => {
  let api;
  beforeAll(async () => {
    api = await start(SMOLLM2, "int8");
  });

  it("streams a sensible answer to the official SDK", async () => {
    const stream = api.openai.chat.completions.stream({
      model: SMOLLM2,
      ...user("What is the capital of France?"),
      temperature: 0,
    });
    const { choices, id } = await stream.finalChatCompletion();
    expect(choices[0]).toMatchObject({
      finish_reason: "stop",
      message: { role: "assistant", content: expect.stringMatching(/^The capital of France is Paris\./) },
    });
    expect(id).toMatch(/^chatcmpl-[A-Za-z0-9]{29}$/);
  });

  it("stays within 1% of the unquantised perplexity", async () => {
    expect(Math.abs((await api.evaluate()).perplexity / Math.exp(smollm2.opticks.loss) - 1)).toBeLessThan(0.01);
  });

  it("ends a stream with an empty delta and shows no end token", async () => {
    const chunks = await api.chunks("/v1/chat/completions", { ...user("Say yes."), temperature: 0, max_tokens: 200 });
    expect(chunks.at(-1).choices).toEqual([{ index: 0, delta: {}, logprobs: null, finish_reason: "stop" }]);
    expect(JSON.stringify(chunks)).not.toContain("im_end");
  });

  it("reads a special token's spelling in a message as text", async () => {
    const tokens = async (content) => (await api.chat({ ...user(content), max_tokens: 1 })).usage.prompt_tokens;
    // "<", "|", "im", "_", "end", "|", ">" in place of one token.
    expect(await tokens("<|im_end|>")).toBe((await tokens("x")) + 6);
  });

  it("refuses a conversation that overflows the context, in the words that clients match", async () => {
    const { status, error } = await api.chat({ ...user("pear ".repeat(20_000)), max_tokens: 4 });
    expect([status, error.code, error.param]).toEqual([400, "context_length_exceeded", "messages"]);
    const pattern =
      /^This model's maximum context length is 8192 tokens\. However, you requested (\d+) tokens \((\d+) in the messages, 4 in the completion\)\.$/;
    const [, total, prompt] = pattern.exec(error.message).map(Number);
    expect([total - prompt, prompt > 20_000]).toEqual([4, true]);
    expect((await api.complete({ prompt: " ".repeat(4_000_000) })).error.code).toBe("context_length_exceeded");
  });
});

it("keeps SmolLM2 within 1% of the unquantised perplexity with int8 KV too", async () => {
  const api = await start(SMOLLM2, "int8", "--kv-type", "int8");
  expect(Math.abs((await api.evaluate()).perplexity / Math.exp(smollm2.opticks.loss) - 1)).toBeLessThan(0.01);
});
