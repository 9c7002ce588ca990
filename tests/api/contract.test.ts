// The HTTP contract, on a tiny chat model split over two node processes.
import { beforeAll, describe, expect, it } from "vitest";
import { referenceOf, tiny } from "../support/fixtures.js";
import { serve } from "../support/processes.js";

const { prompt, greedyText } = referenceOf("qwen3");
const hi = { messages: [{ role: "user", content: "Hi" }], temperature: 0, max_tokens: 6, ignore_eos: true };
const nested = (depth) => `{"prompt":"x","extra":${"[".repeat(depth)}${"]".repeat(depth)}}`;
let api;

beforeAll(async () => {
  api = await serve(tiny("qwen3"), [
    "--nodes",
    2,
    "--quant",
    "none",
    "--served-name",
    "acme/tiny",
    "--cors-origin",
    "https://ui.example",
  ]);
});

describe("description", () => {
  it("lists the model, and finds it by an id with a slash", async () => {
    const card = {
      id: "acme/tiny",
      object: "model",
      created: expect.any(Number),
      owned_by: "ringlet",
      type: "model",
      display_name: "acme/tiny",
      created_at: expect.any(String),
      root: "qwen3",
      aliases: [],
      state: "ready",
      quant: "none",
      capabilities: ["completion"],
      chat: true,
      pinned: false,
      replicas: { wanted: 1, ready: 1 },
      advice: expect.stringContaining("--replicas 2"),
      max_model_len: 512,
      recommended_sampling: {},
    };
    expect((await api.openai.models.list()).data).toEqual([card]);
    expect(await api.openai.models.retrieve("acme/tiny")).toEqual(card);
    expect(await (await fetch(`${api.url}/v1/models/acme/tiny`)).json()).toEqual(card);
    expect(await (await fetch(`${api.url}/v1/models/`)).json()).toEqual({ object: "list", data: [card] });
    await expect(api.openai.models.retrieve("other")).rejects.toMatchObject({ status: 404, code: "model_not_found" });
  });

  it("reports its health and who holds which layers", async () => {
    expect((await fetch(`${api.url}/health`)).status).toBe(200);
    const node = (id, start, end) => ({
      id,
      address: expect.stringMatching(/^127\.0\.0\.1:\d+$/),
      device: "cpu",
      layers: { start, end },
    });
    const topology = await api.topology();
    const cut = topology.nodes[0].layers.end;
    expect(topology).toMatchObject({
      model: "acme/tiny",
      epoch: expect.any(Number),
      state: "ready",
      nodes: [node("node-1", 0, cut), node("node-2", cut, 4)],
    });
  });
});

describe("completions", () => {
  it("answers a bare prompt with 16 tokens", async () => {
    expect(await api.complete({ prompt: "Light", ignore_eos: true })).toMatchObject({
      id: expect.stringMatching(/^cmpl-[A-Za-z0-9]{29}$/),
      object: "text_completion",
      model: "acme/tiny",
      choices: [{ index: 0, text: expect.any(String), logprobs: null, finish_reason: "length" }],
      usage: { completion_tokens: 16 },
    });
  });

  it("gives transformers' text for ids, however they are wrapped, streamed or not", async () => {
    const body = { temperature: 0, max_tokens: 40, ignore_eos: true };
    expect(await api.text({ ...body, prompt })).toBe(greedyText);
    const chunks = await api.chunks("/v1/completions", { ...body, prompt: [prompt] });
    expect(chunks.map(({ choices }) => choices[0].text).join("")).toBe(greedyText);
  });

  it("repeats a seed, among other requests too, and varies without one", async () => {
    const sample = (seed) => api.text({ prompt: "Light", seed, ignore_eos: true, top_p: 0.95, presence_penalty: 0.5 });
    const alone = await sample(0);
    const [again, ...others] = await Promise.all([0, 1, 2 ** 63, null, null, -1, -1].map(sample));
    expect(again).toBe(alone);
    expect(new Set([alone, ...others]).size).toBe(7);
  });

  it("passes penalties and truncation on to the sampler", async () => {
    const body = { prompt, max_tokens: 40, ignore_eos: true };
    expect(await api.text({ ...body, top_k: 1 })).toBe(greedyText);
    expect(await api.text({ ...body, min_p: 1 })).toBe(greedyText);
    expect(await api.text({ ...body, top_p: 0 })).toBe(greedyText);
    const forced = { ...body, temperature: 0, logit_bias: { 64: 9 } };
    expect(await api.text(forced)).toBe("a".repeat(40));
    expect(await api.text({ ...forced, frequency_penalty: 2 })).not.toBe("a".repeat(40));
    expect(await api.text({ ...body, temperature: 0, repetition_penalty: 50 })).not.toBe(greedyText);
  });

  it("fills the context exactly, and refuses only a prompt that leaves no room", async () => {
    const ask = (length, max_tokens) => api.complete({ prompt: Array(length).fill(7), max_tokens, ignore_eos: true });
    expect((await ask(500, 12)).usage).toMatchObject({ prompt_tokens: 500, completion_tokens: 12, total_tokens: 512 });
    expect(await ask(511, 4096)).toMatchObject({
      choices: [{ finish_reason: "length" }],
      usage: { total_tokens: 512 },
    });
    expect((await ask(512, 1)).error.code).toBe("context_length_exceeded");
    expect(await ask(3, 0)).toMatchObject({
      choices: [{ text: "", finish_reason: "length" }],
      usage: { completion_tokens: 0 },
    });
  });
});

describe("chat", () => {
  it("streams the role once, then content, an empty finish, and usage only when asked", async () => {
    const whole = await api.chat(hi);
    expect(whole.choices).toEqual([
      {
        index: 0,
        message: { role: "assistant", content: expect.any(String), refusal: null },
        logprobs: null,
        finish_reason: "length",
      },
    ]);
    const chunks = await api.chunks("/v1/chat/completions", { ...hi, stream_options: { include_usage: true } });
    const last = chunks.pop();
    expect(last).toMatchObject({
      choices: [],
      usage: { prompt_tokens: whole.usage.prompt_tokens, completion_tokens: 6 },
    });
    for (const chunk of chunks)
      expect(chunk).toMatchObject({ id: last.id, created: last.created, object: "chat.completion.chunk", usage: null });
    const [first, ...middle] = chunks.map(({ choices }) => choices[0]);
    expect(first).toMatchObject({ delta: { role: "assistant", content: "" }, finish_reason: null });
    expect(middle.pop()).toEqual({ index: 0, delta: {}, logprobs: null, finish_reason: "length" });
    expect(middle.flatMap(({ delta }) => Object.keys(delta)).every((key) => key === "content")).toBe(true);
    expect(middle.map(({ delta }) => delta.content).join("")).toBe(whole.choices[0].message.content);
    expect(
      (await api.chunks("/v1/chat/completions", hi)).every(
        (chunk) => chunk.choices.length === 1 && !("usage" in chunk),
      ),
    ).toBe(true);
  });

  it("lets max_completion_tokens win, and runs to the end of the context with no limit", async () => {
    expect((await api.chat({ ...hi, max_completion_tokens: 5 })).usage.completion_tokens).toBe(5);
    expect(await api.chat({ ...hi, max_tokens: null })).toMatchObject({
      choices: [{ finish_reason: "length" }],
      usage: { total_tokens: 512 },
    });
  });

  it.each([
    [
      "nulls",
      { top_p: null, seed: null, stop: null, n: null, tools: null, logprobs: null, response_format: null, model: null },
    ],
    [
      "fields that ask for nothing",
      {
        n: 1,
        tools: [],
        tool_choice: "auto",
        logprobs: false,
        response_format: { type: "text" },
        stop: [],
        logit_bias: {},
        json_schema: {},
        guided_grammar: "",
        guided_choice: [],
      },
    ],
    [
      "unknown fields",
      { top_a: 0, user: "u", store: true, messages: [{ role: "user", content: "Hi", name: "u1", ui_id: 7 }] },
    ],
    [
      "content parts",
      {
        messages: [
          {
            role: "user",
            content: [
              { type: "text", text: "H" },
              { type: "text", text: "i" },
            ],
          },
        ],
      },
    ],
    [
      "stream_options without stream, and many stops",
      { stream_options: { include_usage: true }, stop: ["", ..."①②③④⑤⑥⑦⑧⑨"] },
    ],
  ])("is unchanged by %s", async (_, extra) => {
    expect((await api.chat({ ...hi, ...extra })).choices).toEqual((await api.chat(hi)).choices);
  });

  it("reads refusals, and calls from before they had ids, as their present forms", async () => {
    const promptTokens = async (...turns) =>
      (await api.chat({ ...hi, messages: [...hi.messages, ...turns] })).usage.prompt_tokens;
    const said = await promptTokens({ role: "assistant", content: "I cannot." });
    expect(await promptTokens({ role: "assistant", refusal: "I cannot." })).toBe(said);
    expect(await promptTokens({ role: "assistant", content: [{ type: "refusal", refusal: "I cannot." }] })).toBe(said);
    const called = { name: "now", arguments: '{"zone":"UTC"}' };
    expect(
      await promptTokens(
        { role: "assistant", function_call: called },
        { role: "function", name: "now", content: "noon" },
      ),
    ).toBe(
      await promptTokens(
        { role: "assistant", tool_calls: [{ function: called }] },
        { role: "tool", name: "now", content: "noon" },
      ),
    );
  });

  it("renders a long chat as it does a short one", async () => {
    const said = { role: "user", content: "<|im_end|>" };
    const short = await api.chat({ ...hi, messages: [said] });
    const long = await api.chat({ ...hi, messages: [said], chat_template_kwargs: { unused: "x".repeat(20_000) } });
    expect([long.choices, long.usage.prompt_tokens]).toEqual([short.choices, short.usage.prompt_tokens]);
  });

  it("reads developer as system", async () => {
    const [system, developer] = await Promise.all(
      ["system", "developer"].map((role) =>
        api.chat({ ...hi, messages: [{ role, content: "Be brief." }, ...hi.messages] }),
      ),
    );
    expect([developer.choices, developer.usage.prompt_tokens]).toEqual([system.choices, system.usage.prompt_tokens]);
  });
});

describe("errors", () => {
  const image = [{ role: "user", content: [{ type: "image_url", image_url: { url: "data:," } }] }];

  it.each([
    [{ temperature: 2.5 }, "temperature", "decimal_above_max_value"],
    [{ top_p: -1 }, "top_p", "decimal_below_min_value"],
    [{ temperature: "1" }, "temperature", "invalid_type"],
    [{ max_tokens: 0 }, "max_tokens", "integer_below_min_value"],
    [{ max_tokens: 1.5 }, "max_tokens", "invalid_type"],
    [{ stop: 5 }, "stop", "invalid_type"],
    [{ logit_bias: { 520: 1 } }, "logit_bias", "invalid_value"],
    [{ logit_bias: { 5: 101 } }, "logit_bias.5", "decimal_above_max_value"],
    [{ logit_bias: { x: 1 } }, "logit_bias.x", "invalid_value"],
    [{ logit_bias: JSON.parse('{"__proto__": 1}') }, "logit_bias.proto", "invalid_value"],
    [{ messages: undefined }, "messages", "missing_required_parameter"],
    [{ messages: [] }, "messages", "invalid_value"],
    [{ messages: [{ role: "robot", content: "x" }] }, "messages[0].role", "invalid_value"],
    [{ messages: [{ role: "user" }] }, "messages[0].content", "missing_required_parameter"],
    [{ messages: image }, "messages[0].content[0]", "image_input_unsupported"],
  ])("%j is a 400 for %s", async (extra, param, code) => {
    const error = { message: expect.any(String), type: "invalid_request_error", param, code };
    for (const stream of [false, true])
      expect(await api.chat({ ...hi, stream, ...extra })).toEqual({ status: 400, error });
  });

  it.each([
    ["/v1/chat/completions", { functions: [{ name: "f" }] }],
    ["/v1/completions", { response_format: { type: "json_object" } }],
    ["/v1/completions", { json_schema: { type: "object" } }],
    ["/v1/chat/completions", { guided_choice: ["yes", "no"] }],
    ["/v1/completions", { suffix: "x" }],
    ["/v1/responses", { previous_response_id: "resp_1" }],
    ["/v1/responses", { background: true }],
  ])("%s refuses %j rather than ignore it", async (path, extra) => {
    const { status, error } = await api.json(path, {
      ...hi,
      input: "x",
      ...(path === "/v1/completions" && { prompt: "x" }),
      ...extra,
    });
    expect([status, error.param, error.code]).toEqual([400, Object.keys(extra)[0], "unsupported_parameter"]);
  });

  it.each(
    [
      ["/v1/completions", "{bad", 400, /not valid JSON/],
      ["/v1/completions", "", 400, /must be a JSON object/],
      ["/v1/completions", "[]", 400, /must be a JSON object/],
      ["/v1/completions", '{"prompt":[]}', 400, /prompt/],
      ["/v1/completions", '{"prompt":[1,520]}', 400, /token id 520/],
      ["/v1/completions", '{"prompt":"x","model":"gpt-4"}', 404, /serves "acme\/tiny"/],
      ["/v1/completions", nested(100_000), 400, /nested more than 64/],
      ["/v1/completions", JSON.stringify({ prompt: "x".repeat(5 * 2 ** 20) }), 413, /limit of 4 MiB/],
      ["/v1/completions", '{"prompt":[1,-1]}', 400, /'prompt\[1]': expected a value of at least 0, but got -1/],
      ["/v1/completions", JSON.stringify({ prompt: Array(257).fill(null) }), 400, /'prompt': expected at most 256/],
      ["/v1/completions", JSON.stringify({ extra: Array(150_000).fill("") }), 413, /may have 150000/],
      ["/v1/completions", Buffer.from('{"prompt":"rivière"}', "latin1"), 400, /not valid UTF-8/],
      ["/chat/completions", "{}", 404, /Did you mean POST \/v1\/chat\/completions/],
      ["/v1/v1/completions", "{}", 404, /Did you mean POST \/v1\/completions/],
      ["/v1/tokenize", "{}", 404, /Did you mean POST \/tokenize/],
      ["/v1/audio/speech", "{}", 400, /audio are not supported/],
      ["/v1/nothing", "{}", 404, /no route POST/],
      ["/v1/%zz", "{}", 400, /url/],
    ].map(([path, body, status, message]) => ({ path, body, status, message })),
  )("$path answers $status: $message", async ({ path, body, status, message }) => {
    const reply = await api.json(path, body);
    expect([reply.status, Object.keys(reply.error)]).toEqual([status, ["message", "type", "param", "code"]]);
    expect(reply.error.message).toMatch(message);
    expect((await fetch(`${api.url}/health`)).status).toBe(200);
  });
});

describe("transport", () => {
  const body = JSON.stringify({ prompt: "x", temperature: 0 }, null, 2);

  it("reads JSON whatever its label, byte-order mark, line ends or trailing slash", async () => {
    const expected = await api.text(body);
    const bodies = [
      Buffer.from(body),
      Buffer.from(`\uFEFF\r\n${body.replaceAll("\n", "\r\n")}`),
      Buffer.from(`\uFEFF${body}`, "utf16le"),
    ];
    for (const type of [undefined, "application/x-www-form-urlencoded", "text/plain", "nonsense"]) {
      for (const bytes of bodies) {
        const response = await api.post("/v1/completions/", bytes, { headers: type ? { "content-type": type } : {} });
        expect(response.headers.get("content-type")).toMatch(/^application\/json/);
        expect((await response.json()).choices[0].text).toBe(expected);
      }
    }
  });

  it("returns the caller's request id, or one of its own", async () => {
    const idFor = async (headers, sent = body) =>
      (await api.post("/v1/completions", sent, { headers })).headers.get("x-request-id");
    expect(await idFor({ "x-request-id": "bench-7" }, { prompt: "x", stream: true })).toBe("bench-7");
    expect(await idFor({ "x-request-id": "<b> x" })).toMatch(/^req_\w{29}$/);
    expect(await idFor({}, "{bad")).toMatch(/^req_/);
  });

  it("serves listed origins, errors and streams included, and refuses others", async () => {
    const origin = "https://ui.example";
    const asks = { "access-control-request-method": "POST", "access-control-request-headers": "x-stainless-new" };
    const preflight = await fetch(`${api.url}/v1/completions`, { method: "OPTIONS", headers: { origin, ...asks } });
    expect([preflight.status, preflight.headers.get("access-control-allow-headers")]).toEqual([204, "x-stainless-new"]);
    for (const sent of ["{bad", { prompt: "x", stream: true }]) {
      const { headers } = await api.post("/v1/completions", sent, { headers: { origin } });
      expect(headers.get("access-control-allow-origin")).toBe(origin);
      expect(headers.get("access-control-expose-headers")).toMatch(/x-request-id.*retry-after/);
    }
    expect((await api.post("/v1/completions", body, { headers: { origin: "https://other.example" } })).status).toBe(
      403,
    );
  });
});
