// status, chat, doctor, stop, metrics and logs, on running rings.

import { writeFileSync } from "node:fs";
import { request } from "node:http";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { referenceOf, scratch, tiny } from "../support/fixtures.js";
import { listen, REPO, startHub } from "../support/hub.js";
import { metricsOf } from "../support/metrics.js";
import {
  failure,
  freePort,
  gateway,
  isAlive,
  node,
  Ringlet,
  run,
  sabotage,
  serve,
  stopAll,
} from "../support/processes.js";
import { serveScript } from "../support/scripted.js";

const { prompt, greedyText } = referenceOf("llama");
const REQUEST = { prompt, temperature: 0, max_tokens: 40, ignore_eos: true };

const stopWith = (api, headers) =>
  new Promise((resolve) =>
    request(`${api.url}/stop`, { method: "POST", headers }, (response) => resolve(response.resume().statusCode)).end(),
  );

describe("a ring of two", () => {
  let api;
  let nodes;
  const logged = () =>
    api.process.output
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line));
  beforeAll(async () => {
    api = await gateway(tiny("llama"), [
      "--quant",
      "none",
      "--no-drafts",
      "--min-nodes",
      2,
      "--log-format",
      "json",
      "--cors-origin",
      "*",
    ]);
    nodes = ["a", 'b"\\'].map((name) => node(api.ring, name));
    await api.ready(2);
  });
  afterAll(stopAll);

  it("counts tokens, waits, cache hits and each node's steps", async () => {
    for (const _ of [1, 2]) await api.complete(REQUEST);
    await expect
      .poll(() => metricsOf(api))
      .toMatchObject({
        'ready{model="llama"}': 1,
        'prompt_tokens_total{model="llama"}': 2 * prompt.length,
        'cached_prompt_tokens_total{model="llama"}': 32,
        'generated_tokens_total{model="llama"}': 80,
        'time_to_first_token_seconds_count{model="llama"}': 2,
        'token_gap_seconds_count{model="llama"}': 78,
        'sequences_waiting{model="llama"}': 0,
        'kv_pages_used{model="llama"}': 0,
        'kv_pages_cached{model="llama"}': 5,
        'node_step_seconds_count{model="llama",node="a"}': 80,
        'node_step_seconds_count{model="llama",node="b\\"\\\\"}': 80,
        'requests_total{route="/v1/completions",status="200",error="",model="llama"}': 2,
      });
  });

  it("logs each request under its id, and none of its text", async () => {
    const headers = { "x-request-id": "mine-1" };
    await api
      .post(
        "/v1/completions?q=private",
        { prompt: "private words", max_tokens: 3, ignore_eos: true, stream: true },
        { headers },
      )
      .then((r) => r.text());
    const refused = await api.post("/v1/completions", { prompt: "x", model: "private" });
    await api.post("/private", {});
    await expect.poll(logged).toEqual(
      expect.arrayContaining([
        expect.objectContaining({
          request_id: "mine-1",
          route: "/v1/completions",
          status: 200,
          completion_tokens: 3,
        }),
        expect.objectContaining({
          request_id: refused.headers.get("x-request-id"),
          status: 404,
          error: "model_not_found",
        }),
        expect.objectContaining({ error: "unknown_url" }),
      ]),
    );
    expect(api.process.output).not.toMatch(/private|"GET"/);
  });

  it("shows its status as a table and as JSON", async () => {
    await expect.poll(async () => (await api.topology()).nodes.every((node) => node.link_ms > 0)).toBe(true);
    const [table, json] = await Promise.all([
      run(["status", "--url", api.url]),
      run(["status", "--json", "--url", `${api.url}/v1`]),
    ]);
    expect(table.output).toMatch(
      /^llama \(none, context 512 tokens, for completion\): ready\n\n +NODE +LAYERS.*\n +a +0-\d +cpu +\d+ MiB of .* \d+% +[\d.]+ ms +[\d.]+ ms/,
    );
    expect(JSON.parse(json.output).nodes.map(({ layers }) => layers)).toEqual(
      (await api.topology()).nodes.map(({ layers }) => layers),
    );
  });

  it("has its links checked in both directions, without being disturbed", async () => {
    const { epoch } = await api.topology();
    const doctor = (...args) => run(["doctor", tiny("gpt2"), "--join", api.ring, ...args]);
    const [good, bad] = await Promise.all([doctor(), doctor("--advertise", `127.0.0.1:${await freePort()}`)]);
    expect([
      good.code,
      good.output.match(/^ok +link +this machine ->/gm).length,
      good.output.match(/^ok +link .* -> this machine/gm).length,
    ]).toEqual([0, 3, 3]);
    expect([bad.code, bad.output]).toEqual([
      1,
      expect.stringMatching(/FAIL +link +the gateway -> this machine at .*refused\n +Cure: .*--advertise/),
    ]);
    expect(good.output).toMatch(/^ok +model +llama, 4 layers, as none, for completion/m);
    expect((await api.topology()).epoch).toBe(epoch);
  });

  it("explains a mistaken port or URL", async () => {
    const misjoined = node(api.url.slice("http://".length), "c", ["--log-format", "json", "--log-level", "warn"]);
    const urls = [api.ring, api.url.replace("http", "https"), `${api.url}/chat`];
    const messages = await Promise.all(urls.map((url) => failure(["status", "--url", url])));
    expect(messages).toEqual(
      [/not its ring port/, /does not speak TLS/, /not a gateway's URL/].map((cause) => expect.stringMatching(cause)),
    );
    await misjoined.printed(/"level":"warn".*such as the API's \(is it/);
    await misjoined.stop();
  });

  it("is not stopped by a web page, even an allowed one, nor through a proxy", async () => {
    for (const headers of [
      { origin: api.url },
      { origin: "http://other.test" },
      { "sec-fetch-site": "none" },
      { "x-forwarded-for": "192.0.2.1" },
    ])
      expect(await stopWith(api, headers)).toBe(403);
    expect((await api.topology()).state).toBe("ready");
  });

  it("counts a recovery, and drops the lost node's series", async () => {
    await nodes[0].stop();
    await api.ready(1);
    const after = await metricsOf(api);
    expect(after).toMatchObject({
      'recoveries_total{model="llama"}': 1,
      'recovery_seconds_count{model="llama"}': 1,
      nodes: 1,
    });
    expect(Object.keys(after).filter((name) => name.includes('node="a"'))).toEqual([]);
    expect(logged()).toContainEqual(
      expect.objectContaining({ level: "warn", msg: expect.stringMatching(/node a .* was lost/) }),
    );
  });
});

it("stops for the key's holder: the reply is finished, and every node ends", async () => {
  const api = await gateway(tiny("llama"), ["--quant", "none", "--api-key", "sesame", "--no-drafts"]);
  const headers = { authorization: "Bearer sesame" };
  const state = async () => (await fetch(`${api.url}/v1/topology`, { headers })).json();
  const gate = `${scratch()}/open`;
  const member = node(api.ring, "a", [], sabotage(`wait for ${gate}`));
  await api.process.printed(/Ready at/);
  const reply = api.post("/v1/completions", REQUEST, { headers });
  await expect.poll(async () => (await state()).totals.generated_tokens).toBe(9);

  expect(await failure(["stop", "--url", api.url])).toMatch(/needs an API key; give it as --api-key/);
  const stop = new Ringlet(["stop", "--url", api.url, "--api-key", "sesame"]);
  await stop.printed(/Waiting for 1 request/);
  await expect.poll(async () => (await state()).state).toBe("draining");
  expect((await api.post("/v1/completions", REQUEST, { headers })).status).toBe(503);
  writeFileSync(gate, "");
  expect((await (await reply).json()).choices[0].text).toBe(greedyText);
  expect(await Promise.all([stop.exited, api.process.exited, member.exited])).toEqual([0, 0, 0]);
});

it("stops serve's own nodes, and does not start them again", async () => {
  const api = await serve(tiny("gpt2"));
  const children = api.process.children();
  // A base model has no chat template, so it continues the text.
  const chat = await run(["chat", "--url", api.url, "-p", "Once", "--temperature", 0, "--max-tokens", 3]);
  expect(chat.output).toBe(
    `${(await api.text({ prompt: "Once", temperature: 0, max_tokens: 3 })).replace(/[^\P{Cc}\n\t]/gu, "")}\n`,
  );
  expect((await run(["stop", "--url", api.url])).code).toBe(0);
  expect([await api.process.exited, children.filter(isAlive)]).toEqual([0, []]);
  expect(api.process.output).not.toMatch(/starting it again/);
  expect(await failure(["status", "--url", api.url])).toMatch(/nothing is listening/);
});

it("chats from a pipe, and keeps the model's escape codes off the terminal", async () => {
  const api = await serveScript(["Hi ", "\u001b[2J\u009bthere"]);
  const chat = new Ringlet(["chat", "--url", api.url, "--temperature", 0]);
  chat.child.stdin.end("\ufeffHello\r\n");
  expect([await chat.exited, chat.output]).toEqual([0, "Hi [2Jthere\n"]);
  const { usage } = await api.chat({ messages: [{ role: "user", content: "Hello" }], temperature: 0 });
  expect((await api.topology()).totals.prompt_tokens).toBe(2 * usage.prompt_tokens);

  await run(["chat", "--url", api.url, "-p", "Why?"], { wrapper: ["sh", "-c", 'echo Hello | "$@"', "sh"] });
  const both = await api.chat({ messages: [{ role: "user", content: "Hello\n\nWhy?" }], max_tokens: 1 });
  expect((await api.topology()).totals.prompt_tokens).toBe(2 * usage.prompt_tokens + 2 * both.usage.prompt_tokens);
});

it("does not call a gateway stopped when its answers merely fail", async () => {
  const { url } = await listen(({ method, socket }, response) =>
    method === "POST" ? response.end('{"sequences":0}') : socket.write("nonsense\r\n\r\n"),
  );
  expect(await failure(["stop", "--url", url])).toMatch(/may still be running/);
});

it("gives a cure for each thing that is wrong", async () => {
  const hub = await listen((_, response) => response.writeHead(403).end());
  const file = `${scratch()}/file`;
  writeFileSync(file, "");
  const env = { HF_ENDPOINT: hub.url, HF_HOME: scratch(), CUDA_VISIBLE_DEVICES: "" };
  const { code, output } = await run(
    ["doctor", REPO, "--device", "cuda", "--cache-dir", file, "--join", `127.0.0.1:${await freePort()}`],
    { env },
  );
  expect([...output.matchAll(/^FAIL +(\w+) .*\n +Cure: /gm)].map(([, topic]) => topic)).toEqual([
    "device",
    "link",
    "model",
    "disk",
  ]);
  expect([code, output]).toEqual([1, expect.stringMatching(/HF_TOKEN.*4 checks failed\n$/s)]);
});

it("asks the hub for a pinned model's weights, and fails when they are refused", async () => {
  let refusing = false;
  const hub = await startHub(tiny("llama"), {
    intercept: (_, { response }) => refusing && response.writeHead(403).end(),
  });
  const options = { env: { ...hub.env, HF_HOME: scratch(), RINGLET_CACHE_DIR: scratch() } };
  expect((await run(["doctor", REPO], options)).output).toMatch(/^ok +hub +the model's weights can be fetched/m);
  refusing = true;
  const { code, output } = await run(["doctor", REPO], options);
  expect([code, output]).toEqual([1, expect.stringMatching(/^ok +model .*\nFAIL +hub .*HF_TOKEN.*\n +Cure: /m)]);
});
