import { writeFileSync } from "node:fs";
import { Server } from "node:net";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, it, onTestFinished, vi } from "vitest";
import { copyOfTiny, ROOT, scratch, tiny } from "../support/fixtures.js";
import { listen } from "../support/hub.js";
import { freePort, serve } from "../support/processes.js";

const { connect, load, RingletError } = await import(`${ROOT}/dist/client/index.js`);
const MODEL = copyOfTiny("llama", { max_position_embeddings: 4096, eos_token_id: null });
const GREEDY = { temperature: 0, maxTokens: 8 };
const LONG = { temperature: 0, maxTokens: 3000 };
const STORY = "Once upon a time there was a ring of small machines, and each of them held a part of one large model.";
const local = { quant: "none", device: "cpu", threads: 1, cacheDir: scratch() };

const api = await serve(MODEL, ["--quant", "none", "--api-key", "sesame"]);
const headers = { authorization: "Bearer sesame" };
const direct = async (path, body) =>
  (await api.post(path, { temperature: 0, max_tokens: 8, ...body }, { headers })).json();

describe.each([
  ["connect", () => connect(`${api.url}/v1/`, { apiKey: "sesame" })],
  ["load", () => load(MODEL, local)],
])("%s", (_, open) => {
  let client;
  beforeAll(async () => {
    client = await open();
  });
  afterAll(() => client.terminate());

  it("continues a string and answers messages as the API does", async () => {
    const { choices, usage } = await direct("/v1/completions", { prompt: "Once" });
    expect([client.model, await client.query("Once", GREEDY)]).toEqual([
      "llama",
      {
        text: choices[0].text,
        finishReason: "length",
        promptTokens: usage.prompt_tokens,
        cachedTokens: 0,
        completionTokens: 8,
      },
    ]);
    const messages = [{ role: "user", content: "Hello" }];
    const pieces = [];
    for await (const piece of client.stream(messages, GREEDY)) pieces.push(piece);
    expect(pieces.length).toBeGreaterThan(1);
    expect(pieces.join("")).toBe((await direct("/v1/chat/completions", { messages })).choices[0].message.content);
  });

  it("continues a session's text from its KV, and keeps sessions apart", async () => {
    const [session, other] = [await client.createSession("story"), await client.createSession()];
    const first = await client.query(STORY, { ...GREEDY, session });
    expect((await client.query("Once", { ...GREEDY, session: other })).text).toBe(
      (await client.query("Once", GREEDY)).text,
    );
    const second = await client.query(" Then", { ...GREEDY, session });
    expect(second.cachedTokens).toBeGreaterThan(first.promptTokens - 16);
    expect(second.text).toBe(
      (await direct("/v1/completions", { prompt: `${STORY}${first.text} Then` })).choices[0].text,
    );
    await expect(client.query([{ role: "user", content: "Hi" }], { session })).rejects.toThrow(/holds a string/);
  });

  it("continues a session's chat", async () => {
    const session = await client.createSession();
    const [one, two] = [
      { role: "user", content: STORY },
      { role: "user", content: "Why?" },
    ];
    const { text } = await client.query([one], { ...GREEDY, session });
    const { usage, choices } = await direct("/v1/chat/completions", {
      messages: [one, { role: "assistant", content: text }, two],
    });
    expect(await client.query([two], { ...GREEDY, session })).toMatchObject({
      text: choices[0].message.content,
      promptTokens: usage.prompt_tokens,
    });
  });

  it("refuses a duplicate, unknown or busy session", async () => {
    const session = await client.createSession("mine");
    await expect(client.createSession("mine")).rejects.toMatchObject({ code: "session_exists" });
    const stream = client.stream("Once", { ...LONG, session });
    await stream.next();
    await expect(client.query("x", { session })).rejects.toMatchObject({ code: "session_busy" });
    await client.destroySession(session);
    await expect(stream.next()).rejects.toThrow(/was destroyed/);
    for (const call of [() => client.destroySession(session), () => client.query("x", { session })])
      await expect(call()).rejects.toMatchObject({ kind: "not_found", code: "session_not_found" });
  });

  it("stops on a signal or a break, and leaves the session as it was", async () => {
    const session = await client.createSession();
    const controller = new AbortController();
    const stream = client.stream(STORY, { ...LONG, session, signal: controller.signal });
    await stream.next();
    controller.abort(new Error("enough"));
    await expect(stream.next()).rejects.toThrow("enough");
    await expect(client.query("x", { signal: controller.signal })).rejects.toThrow("enough");
    for await (const _ of client.stream(STORY, { ...LONG, session })) break;
    expect(await client.query("Once", { ...GREEDY, session })).toEqual(await client.query("Once", GREEDY));
  });

  it("names the cause of bad input", async () => {
    const error = await client.query("x", { temperature: 9 }).catch((error) => error);
    expect(error).toBeInstanceOf(RingletError);
    expect(error).toMatchObject({ kind: "invalid", param: "temperature" });
    await expect(client.query("x", { max_tokens: 1 })).rejects.toThrow(/max_tokens/);
    await expect(client.query(5)).rejects.toThrow(/a string or an array of messages/);
    await expect(client.query("word ".repeat(9000))).rejects.toMatchObject({ code: "context_length_exceeded" });
  });

  it("ends calls in progress when terminated, and refuses later ones", async () => {
    const stream = client.stream("Once", LONG);
    await stream.next();
    await client.terminate();
    for (const call of [() => stream.next(), () => client.query("x"), client.createSession, client.listModels])
      await expect(call()).rejects.toMatchObject({ code: "terminated" });
  });
});

it("left no work behind in the gateway", async () => {
  const load = async () => (await (await fetch(`${api.url}/v1/topology`, { headers })).json()).load;
  await expect.poll(load).toMatchObject({ running: 0, waiting: 0, used_pages: 0 });
});

it("lets a client, a session and a call each name a model, and lists them", async () => {
  const folder = copyOfTiny("qwen3");
  writeFileSync(join(folder, "generation_config.json"), JSON.stringify({ do_sample: true, top_k: 7 }));
  const loaded = await api.post("/models/load", { model: folder, aliases: ["small"], context: 64 }, { headers });
  expect(loaded.status).toBe(200);
  const [llama, qwen3] = await Promise.all(
    ["llama", "qwen3"].map(
      async (model) => (await direct("/v1/completions", { model, prompt: "Once" })).choices[0].text,
    ),
  );
  expect(llama).not.toBe(qwen3);

  const client = await connect(api.url, { apiKey: "sesame", model: "small" });
  onTestFinished(() => client.terminate());
  const textWith = async (options) => (await client.query("Once", { ...GREEDY, ...options })).text;
  const newSession = () => client.createSession(undefined, { model: "llama" });
  expect(client).toMatchObject({ model: "qwen3", recommendedSampling: { topK: 7 } });
  expect([
    await textWith({}),
    await textWith({ model: "llama" }),
    await textWith({ session: await newSession() }),
    await textWith({ session: await newSession(), model: "qwen3" }),
  ]).toEqual([qwen3, llama, llama, qwen3]);
  expect(await client.listModels()).toMatchObject([
    { name: "llama", state: "ready", contextTokens: 4096, recommendedSampling: { topK: undefined } },
    { name: "qwen3", aliases: ["small"], contextTokens: 64, recommendedSampling: { topK: 7 } },
  ]);
  for (const call of [() => textWith({ model: "big" }), () => connect(api.url, { apiKey: "sesame", model: "big" })])
    await expect(call()).rejects.toMatchObject({ kind: "not_found", code: "model_not_found" });
});

it("explains a connection that fails", async () => {
  await expect(connect(api.url)).rejects.toMatchObject({ kind: "unauthorized" });
  await expect(connect(`127.0.0.1:${await freePort()}`)).rejects.toThrow(/nothing is listening at .*ringlet serve/);
  await expect(connect("ftp://x")).rejects.toThrow(/not an http or https URL/);
});

it("does not pass off a stream that was cut short as a reply", async () => {
  const { url } = await listen(({ method }, response) =>
    response.end(
      method === "GET" ? '{"data":[{"id":"m"}]}' : 'data: {"choices":[{"text":"a","finish_reason":null}]}\n\n',
    ),
  );
  const client = await connect(url);
  await expect(client.query("x")).rejects.toThrow(/cut short/);
  await client.terminate();
});

it("loads two models at once with no port open, and reports progress", async () => {
  const opened = vi.spyOn(Server.prototype, "listen");
  const onProgress = vi.fn();
  const clients = await Promise.all([load(tiny("gpt2"), { ...local, onProgress }), load(MODEL, local)]);
  for (const client of clients) expect((await client.query("Once", GREEDY)).promptTokens).toBeGreaterThan(0);
  await Promise.all(clients.map((client) => client.terminate()));
  expect(opened).not.toHaveBeenCalled();
  const [done, total] = onProgress.mock.lastCall;
  expect([done, total > 0]).toEqual([total, true]);
});

it("loads with the type of KV that is asked for, and sends no step ahead that could outlast a reply", async () => {
  const { LoadedLayers } = await import(`${ROOT}/dist/node/stage/loaded-layers.js`);
  const runStep = vi.spyOn(LoadedLayers.prototype, "runStep");
  const client = await load(MODEL, { ...local, kvType: "int8" });
  onTestFinished(() => runStep.mockRestore());
  onTestFinished(() => client.terminate());
  await client.query("Once", GREEDY);
  expect(runStep.mock.contexts[0].settings.cache.kvType).toBe("int8");
  expect(runStep.mock.calls.some(([[{ ahead }]]) => ahead)).toBe(false);
});

it("explains a load that fails, and stops one that is aborted", async () => {
  await expect(load(scratch(), local)).rejects.toThrow(/has no config.json/);
  await expect(load(MODEL, { ...local, device: "tpu" })).rejects.toThrow(/is not a device/);
  await expect(load(MODEL, { ...local, context: 9999 })).rejects.toThrow(/more than this model's 4096/);
  const controller = new AbortController();
  const onProgress = () => controller.abort(new Error("enough"));
  await expect(load(MODEL, { ...local, cacheDir: scratch(), onProgress, signal: controller.signal })).rejects.toThrow(
    "enough",
  );
});

it("stops loading from a hub that never answers, and survives a listener that throws", async () => {
  const controller = new AbortController();
  const hub = await listen(() => controller.abort(new Error("enough")));
  vi.stubEnv("HF_ENDPOINT", hub.url).stubEnv("HF_HOME", scratch());
  onTestFinished(() => void vi.unstubAllEnvs());
  await expect(load("acme/tiny", { ...local, signal: controller.signal })).rejects.toThrow("enough");
  const onProgress = () => JSON.parse("mine");
  await expect(load(MODEL, { ...local, cacheDir: scratch(), onProgress })).rejects.toThrow(/onProgress threw.*mine/);
});
