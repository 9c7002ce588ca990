// One contract for every dialect of chat, through the official clients, and then what is particular to each.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, it, vi } from "vitest";
import { anthropicAt, DIALECTS, ollamaAt } from "../support/dialects.js";
import { copyOfTiny, fixture, readJson, scratch } from "../support/fixtures.js";
import { pictureFile, seeing } from "../support/pictures.js";
import { serve } from "../support/processes.js";
import { scriptedModel } from "../support/scripted.js";

const KEY = "the-key";
const BIG = "12345678901234567890";
const lookup = {
  name: "lookup",
  description: "Looks up",
  parameters: { type: "object", properties: { key: { type: "string" } } },
};
const question = { user: "Look up a." };
const hello = [{ role: "user", content: "Hi" }];
const callOf = (name, ...json) => [
  `<tool_call>{"name": "${name}", "arguments": ${json[0]}`,
  ...json.slice(1),
  "}</tool_call>",
];
const MODELS = {
  agent: () =>
    scriptedModel(["<think>Hm.</think>", "On it.", ...callOf("lookup", '{"key": "a', "zzq", 'c"}')], {
      afterResult: ["It is ", "seven", " END", " now."],
    }),
  codex: () =>
    scriptedModel([
      ...callOf("mcp__files__read", `{"id": ${BIG}}`).slice(0, 1),
      '}</tool_call><tool_call>{"name": "apply_patch", "arguments": {"input": "*** Begin\\',
      "n\\ud83d",
      '\\ude00"}}</tool_call><tool_call>{"name": "tool_search", "arguments": {"query": "x"}}</tool_call>',
    ]),
  stubborn: () => scriptedModel(["}}</tool_call>"], { afterResult: callOf("lookup", "", '{"key": "wrong"}') }),
  random: () => copyOfTiny("qwen3", { max_position_embeddings: 65_536 }),
  seeing: () => seeing("idefics3"),
  embedder: () => fixture("encoders", "bert_embed"),
};
let url, post, anthropic, ollama, gateway;

beforeAll(async () => {
  const config = join(scratch(), "ringlet.yaml");
  const models = Object.entries(MODELS).map(([name, make]) => ({ name, model: make(), pinned: name === "codex" }));
  writeFileSync(config, JSON.stringify({ models }));
  gateway = await serve(`--config=${config}`, ["--nodes", 2, "--quant", "none", "--api-key", KEY]);
  ({ url } = gateway);
  post = (path, body) => gateway.post(path, body, { headers: { "x-api-key": KEY } });
  [anthropic, ollama] = [anthropicAt(url, KEY), ollamaAt(url, KEY)];
  await vi.waitUntil(async () => (await ollama.ps()).models.length === models.length, { timeout: 90_000 });
});

const askIn = (dialect, request) => DIALECTS[dialect](url, { key: KEY, model: "agent", turns: [question], ...request });
const statusOf = (reply) =>
  reply.then(
    () => 200,
    (error) => error.status ?? error.status_code,
  );

describe.each(Object.keys(DIALECTS))("%s", (dialect) => {
  describe.each([true, false])("with stream: %s", (stream) => {
    const ask = (request) => askIn(dialect, { stream, ...request });

    it("completes a tool loop, with the prompt that chat completions has", async () => {
      async function loop(name) {
        const request = { stream, system: "Be brief.", tools: [lookup], think: true };
        const first = await askIn(name, request);
        return [
          first,
          await askIn(name, { ...request, turns: [question, first, { result: "7", of: first.calls[0] }] }),
        ];
      }
      const [first, second] = await loop(dialect);
      expect(first).toMatchObject({
        reasoning: "Hm.",
        text: "On it.",
        calls: [{ name: "lookup", input: { key: "azzqc" } }],
      });
      // Ollama's arguments are an object, so they come whole.
      if (stream && dialect !== "ollama") expect(first.pieces).toBe(3);
      expect(second).toMatchObject({ text: "It is seven END now.", calls: [], ending: "end" });
      expect(second.cachedTokens).toBeGreaterThan(first.promptTokens - 16);
      expect(second.promptTokens).toBe((await loop("chat"))[1].promptTokens);
    });

    it("ends at the token limit, and at a stop string", async () => {
      expect(await ask({ maxTokens: 2 })).toMatchObject({ text: "On it.", ending: "length" });
      expect(await ask({ stop: [" it"] })).toMatchObject({ text: "On", ending: "end" });
    });

    it("answers about a picture as chat completions does", async () => {
      const about = (name) => ({
        model: "seeing",
        maxTokens: 8,
        turns: [{ user: "What is it?", picture: pictureFile(name) }],
      });
      const { text, promptTokens } = await askIn("chat", about("landscape.png"));
      expect(await ask(about("landscape.png"))).toMatchObject({ text, promptTokens });
      expect((await ask(about("portrait.png"))).text).not.toBe(text);
    });
  });

  it("holds a reply to a schema, and a strict tool's call from its opening", async () => {
    const only = (value) => ({ type: "object", properties: { key: { const: value } }, required: ["key"] });
    const { text } = await askIn(dialect, { model: "random", schema: only(1), stream: true });
    expect(JSON.parse(text)).toEqual({ key: 1 });
    const { calls } = await askIn(dialect, {
      tools: [{ ...lookup, parameters: only("ax"), strict: true }],
      model: "stubborn",
      turns: [question, { result: "7", of: { id: "1", name: "lookup" } }],
      stream: true,
    });
    expect(calls[0].input).toEqual({ key: "ax" });
  });

  it("tells a model that cannot see of a picture in a result, in place of refusing it", async () => {
    const first = await askIn(dialect, { tools: [lookup] });
    const result = { result: "A chart: ", picture: pictureFile("portrait.png"), of: first.calls[0] };
    expect(await askIn(dialect, { tools: [lookup], turns: [question, first, result] })).toMatchObject({ calls: [] });
    expect(await statusOf(askIn(dialect, { turns: [{ ...question, picture: result.picture }] }))).toBe(400);
  });

  it("fails with a status that its client understands", async () => {
    const failing = [
      { key: "wrong" },
      { model: "other" },
      { model: "embedder" },
      { turns: [{ user: "a ".repeat(3000) }] },
    ];
    expect(await Promise.all(failing.map((request) => statusOf(askIn(dialect, request))))).toEqual([
      401, 404, 400, 400,
    ]);
  });
});

describe("an agent's ten turns", () => {
  const { tools, messages } = readJson(fixture("agent-loop.json"));
  const ends = [...messages.keys(), messages.length].filter(
    (index) => (messages[index]?.role ?? "assistant") === "assistant",
  );

  it("fit the default context, and each computes only what is new, beside other conversations", async () => {
    async function usageOf(body) {
      const { usage } = await (await post("/v1/chat/completions", { model: "random", max_tokens: 1, ...body })).json();
      return [usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens];
    }
    const others = [1, 2, 3].map((index) => ({
      messages: [{ role: "user", content: `${index}: ${"b ".repeat(300)}` }],
    }));
    const usages = [];
    for (const end of ends) {
      usages.push(await usageOf({ tools, messages: messages.slice(0, end) }));
      for (const other of others) {
        const [prompt, cached] = await usageOf(other);
        if (usages.length > 1) expect(prompt - cached).toBeLessThanOrEqual(16);
      }
    }
    expect(usages).toHaveLength(10);
    expect(usages[0][0]).toBeGreaterThan(16_384);
    // What a turn loses is its last page, and the empty thought that ended its prompt.
    for (const [turn, [, cached]] of usages.slice(1).entries()) expect(cached).toBeGreaterThan(usages[turn][0] - 32);
    const total = (column) => usages.slice(1).reduce((sum, usage) => sum + usage[column], 0);
    expect(total(1) / total(0)).toBeGreaterThan(0.9);
  });
});

describe("Anthropic's Messages", () => {
  const tools = [{ name: "lookup", input_schema: lookup.parameters }];
  const base = { model: "agent", max_tokens: 50, temperature: 0, messages: hello };
  const count = async (body) => (await anthropic.messages.countTokens({ ...base, ...body })).input_tokens;

  it("names each event, and says why the turn ended", async () => {
    const text = await (await post("/v1/messages?beta=true", { ...base, tools, stream: true })).text();
    const events = [...text.matchAll(/event: (.*)\ndata: (.*)\n\n/g)].map(([, name, json]) => [name, JSON.parse(json)]);
    expect(events.filter(([name, { type }]) => name !== type)).toEqual([]);
    const block = (index, ...deltas) => [
      `content_block_start ${index}`,
      ...deltas.map((type) => `${type}_delta ${index}`),
      `content_block_stop ${index}`,
    ];
    expect(events.map(([name, { index, delta }]) => [delta?.type ?? name, index].join(" ").trim())).toEqual([
      "message_start",
      ...block(0, "thinking", "signature"),
      ...block(1, "text"),
      ...block(2, "input_json", "input_json", "input_json"),
      "message_delta",
      "message_stop",
    ]);
    expect(events.at(-2)[1]).toMatchObject({ delta: { stop_reason: "tool_use" }, usage: { output_tokens: 7 } });
    const stopped = await anthropic.messages.create({ ...base, stop_sequences: ["x", "it."] });
    expect(stopped).toMatchObject({ stop_reason: "stop_sequence", stop_sequence: "it." });
  });

  it("takes a request as Claude Code sends it, and keeps its prefix cached", async () => {
    const send = (billing, ...messages) =>
      anthropic.beta.messages
        .stream({
          ...base,
          model: "claude-opus-5-6",
          max_tokens: 128_000,
          system: [`x-anthropic-billing-header: ${billing}`, "Be brief. ".repeat(20)].map((text) => ({
            type: "text",
            text,
            cache_control: { type: "ephemeral" },
          })),
          messages: [...hello, { role: "system", content: [{ type: "text", text: "A note." }] }, ...messages],
          tools: [...tools, { name: "Placeholder", input_schema: {}, defer_loading: true }],
          thinking: { type: "adaptive", display: "omitted" },
          context_management: { edits: [] },
          metadata: { user_id: "x" },
          output_config: { effort: "medium" },
        })
        .finalMessage();
    const first = await send("a");
    expect(first).toMatchObject({
      model: "agent",
      content: [{ type: "thinking", thinking: "" }, {}, { type: "tool_use" }],
    });
    const result = { role: "user", content: [{ type: "tool_result", tool_use_id: first.content[2].id, content: "7" }] };
    const tokensOf = ({ usage }) => usage.input_tokens + usage.cache_read_input_tokens;
    const second = await send("b", { role: "assistant", content: first.content }, result, {
      role: "system",
      content: "Later.",
    });
    expect(second.usage.cache_read_input_tokens).toBeGreaterThan(tokensOf(first) - 16);
    const thoughtless = await send("b", { role: "assistant", content: first.content.slice(1) }, result, {
      role: "system",
      content: "Later.",
    });
    expect(tokensOf(thoughtless)).toBeLessThan(tokensOf(second));
  });

  it("takes a PDF in a result, as a note that it cannot be read", async () => {
    const content = [{ type: "document", source: { type: "base64", media_type: "application/pdf", data: "" } }];
    const countOf = (given) =>
      count({ messages: [{ role: "user", content: [{ type: "tool_result", tool_use_id: "1", content: given }] }] });
    expect(await countOf(content)).toBe(await countOf("[A document, which you cannot read.]"));
  });

  it("counts tokens as a request would, also beyond the context", async () => {
    const { usage } = await anthropic.messages.create({ ...base, tools });
    expect(await count({ tools })).toBe(usage.input_tokens + usage.cache_read_input_tokens);
    const messages = [{ role: "user", content: "a ".repeat(3000) }];
    const tokens = await count({ messages });
    await expect(anthropic.messages.create({ ...base, messages })).rejects.toMatchObject({
      error: {
        type: "error",
        error: { type: "invalid_request_error", message: `prompt is too long: ${tokens} tokens > 2047 maximum` },
      },
    });
  });

  it("lets the model call a deferred tool, which only a reference to it describes", async () => {
    const deferred = [{ ...tools[0], defer_loading: true }];
    expect(await count({ tools: deferred })).toBe(await count({}));
    const messages = [{ role: "user", content: [{ type: "tool_reference", tool_name: "lookup" }] }];
    expect(await count({ tools: deferred, messages })).toBeGreaterThan((await count({ messages })) + 20);
    expect((await anthropic.messages.create({ ...base, tools: deferred })).stop_reason).toBe("tool_use");
  });

  it("continues a last message of the assistant's, and forces a tool", async () => {
    const messages = [...hello, { role: "assistant", content: "On it." }];
    expect((await anthropic.messages.create({ ...base, tools, messages })).content).toMatchObject([
      { type: "tool_use" },
    ]);
    const forced = {
      ...base,
      model: "random",
      tools: [{ name: "f", input_schema: { additionalProperties: false } }],
      max_tokens: 200,
    };
    for (const tool_choice of [
      { type: "any", disable_parallel_tool_use: true },
      { type: "tool", name: "f" },
    ])
      expect((await anthropic.messages.create({ ...forced, tool_choice })).content).toMatchObject([
        { name: "f", input: {} },
      ]);
  });

  it("sends a number with the digits that the model wrote, as Ollama's chat does", async () => {
    const name = "mcp__files__read";
    const bodies = {
      "/v1/messages": { ...base, model: "codex", tools: [{ name, input_schema: {} }] },
      "/api/chat": { model: "codex", messages: hello, tools: [{ function: { name } }], options: { temperature: 0 } },
    };
    for (const [path, body] of Object.entries(bodies))
      expect(await (await post(path, body)).text()).toContain(`{"id": ${BIG}}`);
  });

  it.each([
    [{ tools: [{ type: "web_search_20250305", name: "web_search" }] }, /tools\[0\].type.*no tools of its own/],
    [
      { messages: [{ role: "user", content: [{ type: "document", source: { type: "base64", data: "" } }] }] },
      /not PDFs/,
    ],
    [
      { messages: [{ role: "user", content: [{ type: "tool_use", id: "1", name: "f", input: {} }] }] },
      /only the assistant/,
    ],
    [{ mcp_servers: [{}] }, /mcp_servers/],
  ])("refuses %j in its own shape", async (change, message) => {
    const response = await post("/v1/messages", { ...base, ...change });
    expect([response.status, await response.json()]).toEqual([
      400,
      { type: "error", error: { type: "invalid_request_error", message: expect.stringMatching(message) } },
    ]);
  });

  it("lists the models", async () => {
    expect((await anthropic.models.list()).data[0]).toMatchObject({
      type: "model",
      id: "agent",
      display_name: "agent",
    });
  });
});

describe("Responses, as Codex sends it", () => {
  const patch = {
    type: "custom",
    name: "apply_patch",
    format: { type: "grammar", syntax: "lark", definition: 'start: "x"' },
  };
  const files = {
    type: "namespace",
    name: "mcp__files__",
    description: "Files",
    tools: [{ type: "function", name: "read" }],
  };
  const search = { type: "tool_search", execution: "client", parameters: lookup.parameters };
  const base = { model: "codex", temperature: 0, input: hello };
  const called = [
    { type: "function_call", namespace: "mcp__files__", name: "read", arguments: `{"id": ${BIG}}` },
    { type: "custom_tool_call", name: "apply_patch", input: "*** Begin\n😀" },
    { type: "tool_search_call", execution: "client", arguments: { query: "x" } },
  ];
  const respond = async (body) => (await post("/v1/responses", { ...base, ...body })).json();

  it("streams calls to a namespace, a custom tool and a search, and says which tools it leaves out", async () => {
    const response = await post("/v1/responses", {
      ...base,
      tools: [files, patch, search, { type: "web_search" }],
      stream: true,
    });
    const events = [...(await response.text()).matchAll(/^data: (.*)$/gm)].map(([, json]) => JSON.parse(json));
    expect(events.at(-1).response.output).toMatchObject(called);
    const deltas = events.filter(({ type }) => type === "response.custom_tool_call_input.delta");
    expect(deltas.map(({ delta }) => delta)).toEqual(["*** Begin", "\n", "😀"]);
    expect(response.headers.get("x-ringlet-ignored-tools")).toBe("web_search");
    await gateway.process.printed(/tool of type web_search/);
  });

  it("takes those calls back with their outputs, and tools from input items", async () => {
    const listed = {
      type: "additional_tools",
      role: "developer",
      tools: [{ ...files, name: "functions", tools: [patch] }, search],
    };
    const first = await respond({ input: [listed, ...hello] });
    const calls = first.output.filter(({ call_id }) => call_id);
    expect(calls).toMatchObject([{ ...called[1], namespace: "functions" }, called[2]]);
    const outputs = [
      { type: "custom_tool_call_output", call_id: calls[0].call_id, output: "Done" },
      { type: "tool_search_output", call_id: calls[1].call_id, execution: "client", tools: [files] },
    ];
    const second = await respond({ input: [listed, ...hello, ...calls, ...outputs] });
    expect(second.output).toMatchObject(called);
    expect(second.usage.input_tokens_details.cached_tokens).toBeGreaterThan(first.usage.input_tokens - 32);
  });

  it("forces a custom tool, and holds its input to a regular expression", async () => {
    const tools = [
      { type: "custom", name: "code", format: { type: "grammar", syntax: "regex", definition: "[ab]{3}" } },
    ];
    const { output } = await respond({
      model: "random",
      tools,
      tool_choice: { type: "custom", name: "code" },
      max_output_tokens: 200,
    });
    expect(output).toMatchObject([{ type: "custom_tool_call", input: expect.stringMatching(/^[ab]{3}$/) }]);
  });

  it("reads another agent's message, and a change of effort", async () => {
    const tokensOf = async (body) => (await respond(body)).usage.input_tokens;
    const input = [
      { type: "agent_message", author: "/root", recipient: "/root/a", content: [{ type: "input_text", text: "Hi" }] },
      { type: "configuration_update", reasoning: { effort: "high" } },
    ];
    const plain = { input: "From /root:\nHi" };
    expect(await tokensOf({ input })).toBe(await tokensOf({ ...plain, reasoning: { effort: "high" } }));
    expect(await tokensOf({ input })).not.toBe(await tokensOf(plain));
  });

  it("tells Codex of a full context in the stream, where it looks, and others with a 400", async () => {
    const body = { ...base, input: "a ".repeat(3000), stream: true };
    const response = await gateway.post("/v1/responses", body, {
      headers: { "x-api-key": KEY, originator: "codex_exec" },
    });
    expect(await response.text()).toMatch(/event: response.failed\n.*"code":"context_length_exceeded"/);
    expect((await post("/v1/responses", body)).status).toBe(400);
  });

  it("refuses a tool that is malformed", async () => {
    expect((await respond({ tools: [{ ...files, tools: [{ type: "custom" }] }] })).error.param).toBe(
      "tools[0].tools[0].name",
    );
  });
});

describe("Ollama's API", () => {
  const options = { temperature: 0, num_predict: 8 };
  const running = async () => (await ollama.ps()).models.map(({ name }) => name);

  it("describes its models, by names that every route takes", async () => {
    expect((await ollama.version()).version).toMatch(/^0\.\d\d\./);
    const { models } = await ollama.list();
    expect(models.map(({ name }) => name)).toEqual(Object.keys(MODELS).map((name) => `${name}:latest`));
    expect(models[0]).toMatchObject({ digest: expect.stringMatching(/^[0-9a-f]{64}$/), details: { family: "qwen3" } });
    expect(await ollama.show({ model: "random:latest" })).toMatchObject({
      model_info: { "general.architecture": "qwen3", "qwen3.context_length": 65_536 },
    });
    const capabilities = async (model) => (await ollama.show({ model })).capabilities.join();
    expect(await Promise.all(["agent", "seeing", "embedder"].map(capabilities))).toEqual([
      "completion,tools,thinking",
      "completion,tools,vision",
      "embedding",
    ]);
    expect((await askIn("chat", { model: models[0].name })).reasoning).toBe("Hm.");
    expect((await fetch(url, { method: "HEAD" })).status).toBe(200);
  });

  it("streams unless it is told not to, and ends with counts and times", async () => {
    const response = await post("/api/generate", {
      model: "agent",
      prompt: "Hi",
      think: true,
      logprobs: true,
      options: { ...options, num_predict: 2 },
    });
    expect(response.headers.get("content-type")).toBe("application/x-ndjson");
    const lines = (await response.text()).trimEnd().split("\n").map(JSON.parse);
    expect(lines).toMatchObject([
      { model: "agent", response: "", thinking: "Hm.", done: false },
      { response: "On it.", logprobs: [{}, { token: "On it." }] },
      { done: true, done_reason: "length", eval_count: 2 },
    ]);
    expect(lines[2].total_duration).toBeGreaterThanOrEqual(lines[2].prompt_eval_duration);
  });

  it("generates as chat does, and with raw as completions does", async () => {
    const request = { model: "random", prompt: "Hi", options };
    const chatted = await askIn("chat", { model: "random", system: "S", turns: [{ user: "Hi" }], maxTokens: 8 });
    expect((await ollama.generate({ ...request, system: "S" })).response).toBe(chatted.text);
    const { choices } = await (await post("/v1/completions", { ...request, temperature: 0, max_tokens: 8 })).json();
    expect((await ollama.generate({ ...request, raw: true })).response).toBe(choices[0].text);
    const seen = await ollama.generate({ ...request, model: "seeing", images: [pictureFile("portrait.png")] });
    expect(seen.prompt_eval_count).toBeGreaterThan(
      (await ollama.generate({ ...request, model: "seeing" })).prompt_eval_count,
    );
  });

  it("embeds as /v1/embeddings does, and cuts a long text unless it is told not to", async () => {
    const { data } = await (await post("/v1/embeddings", { input: ["a", "b"] })).json();
    const [model, input] = ["embedder", "a ".repeat(5000)];
    expect((await ollama.embed({ model, input: ["a", "b"] })).embeddings).toEqual(
      data.map(({ embedding }) => embedding),
    );
    expect((await ollama.embeddings({ model, prompt: "b" })).embedding[0]).toBeCloseTo(data[1].embedding[0], 5);
    expect((await ollama.embed({ model, input, dimensions: 4 })).embeddings[0]).toHaveLength(4);
    expect(await statusOf(ollama.embed({ model, input, truncate: false }))).toBe(400);
  });

  it("takes a model out of memory when its keep_alive ends, and an empty request brings it back", async () => {
    const model = "agent:latest";
    expect(await ollama.generate({ model, keep_alive: 0 })).toMatchObject({ done_reason: "unload" });
    await expect.poll(running).not.toContain(model);
    expect(await ollama.chat({ model, messages: [], keep_alive: "1h30m" })).toMatchObject({
      done: true,
      done_reason: "load",
    });
    const minutesLeft = async () => (new Date((await ollama.ps()).models[0].expires_at) - Date.now()) / 60_000;
    await expect.poll(minutesLeft).toBeLessThan(91);
    expect(await minutesLeft()).toBeGreaterThan(80);
    await ollama.chat({ model, messages: hello, keep_alive: "50ms" });
    await expect.poll(running).not.toContain(model);
  });

  it.each([
    ["/api/pull", { model: "agent" }, /ringlet load/],
    ["/api/generate", { prompt: "Hi", template: "{{ .Prompt }}" }, /Go templates/],
    ["/api/generate", { prompt: "Hi", raw: true, system: "S" }, /'system' needs a chat template/],
    ["/api/generate", { prompt: "Hi", suffix: "!" }, /fill-in-the-middle/],
    ["/api/generate", { model: "codex", keep_alive: 0 }, /pinned/],
    ["/api/chat", { messages: hello, options: { mirostat: 2 } }, /options.mirostat/],
    ["/api/chat", { messages: hello, keep_alive: "soon" }, /keep_alive/],
    ["/api/chat", { model: "seeing", messages: hello, think: true }, /"seeing" does not support thinking/],
    ["/api/chat", "{", /not valid JSON/],
  ])("refuses %s %j in its own shape", async (path, body, message) => {
    const response = await post(path, body);
    expect([response.status, await response.json()]).toEqual([400, { error: expect.stringMatching(message) }]);
  });
});
