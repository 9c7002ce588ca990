// Batching, the bounded queue and cancelling, on real processes.
import { expect, it, onTestFinished } from "vitest";
import { referenceOf, tiny } from "../support/fixtures.js";
import { isAlive, serve } from "../support/processes.js";

const { prompt } = referenceOf("llama");

it("gives each of many requests its own answer from a pool too small for them all", async () => {
  const api = await serve(tiny("llama"), ["--nodes", 3, "--quant", "none", "--kv-tokens", 512]);
  const bodies = Array.from({ length: 14 }, (_, n) => ({
    prompt: Array(1 + (n % 7))
      .fill(prompt)
      .flat()
      .slice(n),
    max_tokens: 60,
    ignore_eos: true,
    seed: n,
    temperature: n % 2,
  }));
  const alone = [];
  for (const body of bodies) alone.push(await api.text(body));
  expect(await Promise.all(bodies.map(api.text))).toEqual(alone);
  expect((await api.topology()).load).toMatchObject({ running: 0, waiting: 0, used_pages: 0 });
});

it("bounds the queue, and frees running and queued requests when their clients go", async () => {
  const api = await serve(tiny("llama"), ["--kv-tokens", 512, "--max-queue", 2, "--hang-timeout", 600]);
  const load = async () => (await api.topology()).load;
  // With the worker paused nothing can finish, so only the disconnects can free anything. A paused node would be lost
  // within seconds, and a ring that is down admits more.
  const [worker] = api.process.children(api.process.children()[0]);
  process.kill(worker, "SIGSTOP");
  onTestFinished(() => isAlive(worker) && process.kill(worker, "SIGCONT"));
  const clients = new AbortController();
  const body = { prompt: Array(400).fill(9), max_tokens: 100 };
  for (const stream of [false, true, false])
    api.post("/v1/completions", { ...body, stream }, { signal: clients.signal }).catch(() => {});
  await expect.poll(load).toMatchObject({ running: 1, waiting: 2 });

  const refused = await api.post("/v1/completions", { ...body, stream: true });
  expect([refused.status, refused.headers.get("retry-after")]).toEqual([503, "2"]);
  expect((await refused.json()).error).toMatchObject({ type: "server_error", code: "overloaded" });

  clients.abort();
  await expect.poll(load).toMatchObject({ running: 0, waiting: 0, used_pages: 0 });
  process.kill(worker, "SIGCONT");
  expect((await api.complete({ ...body, max_tokens: 2 })).status).toBe(200);
});

it("requires the API key everywhere but /health and preflights", async () => {
  const api = await serve(tiny("gpt2"), ["--cors-origin", "*"], { env: { RINGLET_API_KEY: "sesame-1234" } });
  await expect(api.openai.models.list()).rejects.toMatchObject({
    status: 401,
    code: "invalid_api_key",
    message: expect.stringContaining("Incorrect API key provided"),
  });
  expect((await api.openai.withOptions({ apiKey: "sesame-1234" }).completions.create({ prompt: "x" })).object).toBe(
    "text_completion",
  );
  const status = async (path, init?) => (await fetch(api.url + path, init)).status;
  const preflight = { method: "OPTIONS", headers: { origin: "https://a.example" } };
  expect([await status("/health"), await status("/v1/topology"), await status("/v1/models", preflight)]).toEqual([
    200, 401, 204,
  ]);
  expect(api.process.output).not.toContain("sesame-1234");
});

it("applies the default limit and stop only where a request has none", async () => {
  const api = await serve(tiny("gpt2"), ["--default-max-tokens", 128, "--default-stop", String.raw`\n\n`]);
  const force = (id, extra = {}) => api.complete({ prompt: "def f():", logit_bias: { [id]: 100 }, ...extra });
  const newline = 198;
  expect((await force(64)).choices[0]).toMatchObject({ text: "a".repeat(128), finish_reason: "length" });
  expect((await force(newline)).choices[0]).toMatchObject({ text: "", finish_reason: "stop" });
  expect((await force(newline, { stop: [], max_tokens: 3 })).choices[0].text).toBe("\n\n\n");
  expect((await api.chat({ messages: [{ role: "user", content: "Hi" }] })).error.message).toMatch(
    /no chat template.*--chat-template FILE/,
  );
  expect(api.process.output).not.toContain("def f()");
});
