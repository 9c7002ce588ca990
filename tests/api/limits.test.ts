// No request can hurt another: every field at its limit, alone and in pairs, on a vocabulary of Qwen's size, while a
// bystander streams.
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { afterAll, beforeAll, describe, expect, it, vi } from "vitest";
import { largeTokenizer, QWEN_VOCABULARY } from "../../bench/large-vocabulary.js";
import { QWEN3_0_6B, writeSyntheticModel } from "../../bench/synthetic-model.js";
import { FULL, fixture, ROOT, scratch } from "../support/fixtures.js";
import { gateway, node } from "../support/processes.js";
import { CONTEXT, DIALECT_EXTREMES, EXTREMES, extremeOf, RESPONSES_TOOLS } from "./extremes.js";

const LONGEST_TURN_MS = 250;
const MOST_MEMORY_MIB = 1536;
const CAN_MEASURE =
  process.platform !== "win32" && ("threadCpuUsage" in process || existsSync("/proc/thread-self/schedstat"));
/** These take seconds in a child process, and little of the event loop. */
const SLOW_CASES = ["arguments that take most memory", "large arguments", "a long enum", "many properties"];
const BASES = {
  "/v1/completions": { prompt: "Hi", max_tokens: 2 },
  "/v1/chat/completions": { messages: [{ role: "user", content: "Hi" }], max_tokens: 2 },
  "/v1/responses": { input: "Hi", max_output_tokens: 2 },
  "/tokenize": { prompt: "Hi" },
  "/detokenize": { tokens: [1] },
};
const bystander = { chunks: 0, ended: undefined, leave: new AbortController() };
let api, paths, epoch;
let reports = 0;

async function probe() {
  const line = new RegExp(`probe ${++reports}: (\\d+) ms, (\\d+) MiB`);
  api.process.child.kill("SIGUSR2");
  const [, turnMs, peakMiB] = (await api.process.printed(line)).map(Number);
  return { turnMs, peakMiB };
}

async function bystanderGoesOn(chunks) {
  const wanted = bystander.chunks + chunks;
  await vi.waitUntil(() => bystander.chunks >= wanted || bystander.ended, { timeout: 90_000, interval: 5 });
  expect(bystander.ended).toBeUndefined();
}

async function unharmed(name) {
  await expect.poll(async () => (await api.topology()).load).toMatchObject({ running: 1, waiting: 0 });
  await bystanderGoesOn(1);
  const { turnMs, peakMiB } = await probe();
  if (process.env.RINGLET_TEST_VERBOSE) console.log(`${turnMs} ms, ${peakMiB} MiB: ${name}`);
  expect.soft(turnMs, name).toBeLessThan(LONGEST_TURN_MS);
  expect(peakMiB, name).toBeLessThan(MOST_MEMORY_MIB);
  const before = epoch;
  ({ epoch } = await api.topology());
  expect.soft(epoch, `${name}: the ring went down`).toBe(before);
}

/** Waits for the whole answer, unless the ring is still at work on it after some steps: then the client leaves. */
async function attempt(path, cases) {
  const name = `${path} ${cases.map(({ field, label }) => `${field} (${label})`).join(" and ")}`;
  const fields = cases.map(({ field, make }) => [field, make(1 / cases.length)]);
  const leave = new AbortController();
  let done = false;
  const answer = api
    .post(path, { ...BASES[path], ...Object.fromEntries(fields) }, { signal: leave.signal })
    .then(async (response) => ({ status: response.status, text: await response.text() }))
    .catch((error) => (leave.signal.aborted ? { status: 499, text: "" } : Promise.reject(error)))
    .finally(() => (done = true));
  await vi.waitUntil(async () => done || (await api.topology()).load.running > 1, { timeout: 150_000, interval: 20 });
  if (!done) await bystanderGoesOn(5);
  leave.abort();
  const { status, text } = await answer;
  expect([status < 500, text.includes('"server_error"')], `${name}: ${text.slice(0, 300)}`).toEqual([true, false]);
  await unharmed(`${name}: ${status}`);
  return status;
}

function casesOf(path) {
  const { properties } = paths[path].post.requestBody.content["application/json"].schema;
  const isQuick = ({ label }) => FULL || !SLOW_CASES.includes(label);
  const known = { ...EXTREMES, ...(path === "/v1/responses" && { tools: RESPONSES_TOOLS, prompt: undefined }) };
  return [...Object.keys(properties), "unknown_field"]
    .flatMap((field) =>
      Object.entries(known[field] ?? { most: extremeOf(properties[field]) }).map(([label, make]) => ({
        field,
        label,
        make,
      })),
    )
    .filter(isQuick);
}

describe.runIf(CAN_MEASURE)("beside a bystander's stream", () => {
  beforeAll(async () => {
    const folder = scratch();
    const shape = { num_hidden_layers: 1, hidden_size: 32, intermediate_size: 32, head_dim: 16 };
    const heads = { num_attention_heads: 2, num_key_value_heads: 1 };
    const text = { max_position_embeddings: CONTEXT, eos_token_id: QWEN_VOCABULARY - 1 };
    await writeSyntheticModel(folder, { ...QWEN3_0_6B, ...shape, ...heads, ...text });
    writeFileSync(join(folder, "tokenizer.json"), JSON.stringify(largeTokenizer()));
    const flags = [
      "--context",
      CONTEXT,
      "--kv-tokens",
      3 * CONTEXT,
      "--chat-template",
      fixture("templates/hermes.jinja"),
    ];
    api = await gateway(folder, flags, {
      env: { NODE_OPTIONS: `--import ${join(ROOT, "tests/support/loop-probe.js")}` },
    });
    node(api.ring, "only");
    await api.ready(1);
    ({ epoch } = await api.topology());
    ({ paths } = await (await fetch(`${api.url}/openapi.json`)).json());

    const body = { prompt: "Hi", stream: true, ignore_eos: true, max_tokens: CONTEXT, seed: 1 };
    const response = await api.post("/v1/completions", body, { signal: bystander.leave.signal });
    const count = new WritableStream({ write: () => void bystander.chunks++ });
    const end = (error) => (bystander.ended = error ?? "finished");
    response.body.pipeTo(count).then(end, end);
    await probe();
  });
  afterAll(() => bystander.leave.abort());

  it("takes each field at its limit", { timeout: 1_800_000 }, async () => {
    const tried = new Set();
    const statuses = new Set();
    for (const path of Object.keys(BASES)) {
      for (const each of casesOf(path)) {
        // Routes share most fields, and the code that reads them.
        const key = `${each.field} ${each.label} ${FULL ? path : ""}`;
        if (tried.has(key)) continue;
        tried.add(key);
        statuses.add(await attempt(path, [each]));
      }
    }
    expect([...statuses]).toEqual(expect.arrayContaining([200, 400, 413, 499]));
  });

  it.each(Object.keys(BASES).slice(0, 3))(
    "takes pairs of fields at their limits at %s",
    { timeout: 3_600_000 },
    async (path) => {
      // A value that is refused alone would hide its partner.
      const cases = casesOf(path).filter(({ field, label }) => {
        const { properties } = paths[path].post.requestBody.content["application/json"].schema;
        const refused = field === "model" || JSON.stringify(properties[field]) === "{}";
        return !refused && !/wrong|too many|empty objects|^prose$/.test(label);
      });
      const pair = fc.uniqueArray(fc.constantFrom(...cases), {
        minLength: 2,
        maxLength: 2,
        selector: ({ field }) => field,
      });
      for (const two of fc.sample(pair, FULL ? 150 : 6)) await attempt(path, two);
    },
  );

  it.each([
    ["/v1/completions", "n (most)", "stop (longest)"],
    ["/v1/completions", "n (most)", "logit_bias (most)"],
    ["/v1/completions", "n (most)", "prompt (ids that fit)"],
    ["/v1/completions", "echo (most)", "prompt (most prompts)"],
    ["/v1/completions", "repetition_penalty (most)", "prompt (ids that fit)"],
    ["/v1/chat/completions", "n (most)", "response_format (long strings)"],
    ["/v1/chat/completions", "tool_choice (required)", "tools (most that fit)"],
    ["/v1/chat/completions", "logprobs (most)", "top_logprobs (most)"],
    ["/v1/responses", "stream (most)", "metadata (keys)"],
  ])("takes fields that multiply: %s with %s and %s", async (path, ...names) => {
    const two = casesOf(path).filter(({ field, label }) => names.includes(`${field} (${label})`));
    expect(two).toHaveLength(2);
    await attempt(path, two);
  });

  it.each(DIALECT_EXTREMES)("takes %s with %s", async (path, label, make) => {
    const limits = { max_tokens: 2, max_output_tokens: 2, options: { num_predict: 2 } };
    await attempt(
      path,
      Object.entries({ ...limits, ...make() }).map(([field, value]) => ({ field, label, make: () => value })),
    );
  });

  it("refuses a reply that could pass the limit, and says what would fit", async () => {
    const body = { ...BASES["/v1/chat/completions"], n: 128, logprobs: true, top_logprobs: 20, max_tokens: 3200 };
    const { status, error } = await api.chat(body);
    expect([status, error.code]).toEqual([400, "reply_too_large"]);
    expect(error.message).toMatch(/409600 tokens, and one request may have 167772/);
  });

  it.each([false, true])("writes a long reply in parts (stream: %s)", async (stream) => {
    const prompt = Array.from({ length: FULL ? 1300 : 270 }, (_, index) => 1000 + index);
    const body = { prompt, n: FULL ? 128 : 40, echo: true, logprobs: 20, max_tokens: 0, stream };
    const text = await (await api.post("/v1/completions", body)).text();
    const replies = stream ? [...text.matchAll(/^data: (\{.*)$/gm)].map(([, json]) => json) : [text];
    const choices = replies.flatMap((json) => JSON.parse(json).choices).filter(({ index }) => index === 39);
    const { prompt: echoed } = await api.json("/detokenize", { tokens: prompt });
    expect(choices.map(({ text }) => text).join("")).toBe(echoed);
    expect(choices.flatMap(({ logprobs }) => logprobs.top_logprobs)).toHaveLength(prompt.length);
    await unharmed("a long reply");
  });

  it("tokenizes the largest text, and gives it back", async () => {
    const prompt = EXTREMES.prompt.prose(FULL ? 1 : 0.1);
    const { tokens } = await api.json("/tokenize", { prompt });
    const { prompt: start } = await api.json("/detokenize", { tokens: tokens.slice(0, 2 ** 18) });
    expect([start.length > 2 ** 18, prompt.startsWith(start)]).toEqual([true, true]);
    await unharmed("the largest text");
  });

  it("takes many large bodies at once, and drops their work when their clients leave", async () => {
    const leave = new AbortController();
    const prompt = EXTREMES.prompt.prose(0.5);
    const body = JSON.stringify({ prompt, ...EXTREMES.unknown_field.keys(0.5) });
    const calls = Array.from({ length: 6 }, () =>
      api.post("/tokenize", body, { signal: leave.signal }).catch(() => "left"),
    );
    await bystanderGoesOn(50);
    expect((await api.complete({ prompt: "Hi", max_tokens: 1 })).usage.completion_tokens).toBe(1);
    leave.abort();
    expect(await Promise.all(calls)).toEqual(Array(6).fill("left"));
    await unharmed("six bodies");
  });
});
