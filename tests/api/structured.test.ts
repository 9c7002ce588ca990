// A model of random weights tries every way out of a grammar, so it is the hardest test of one.
import { beforeAll, describe, expect, it } from "vitest";
import { copyOfTiny, FULL, fixture } from "../support/fixtures.js";
import { CORPUS, judgeOf } from "../support/grammar.js";
import { serve } from "../support/processes.js";
import { serveScript } from "../support/scripted.js";

const object = (properties, rest = {}) => ({
  type: "object",
  properties,
  required: Object.keys(properties),
  additionalProperties: false,
  ...rest,
});
/** Favours the characters that close things, so that replies finish. */
const CLOSING = { 1: 4, 92: 4, 60: 4, 11: 2 };
const ask = { messages: [{ role: "user", content: "Hi" }], max_tokens: 300, seed: 1, logit_bias: CLOSING };
const format = (schema, strict = true) => ({
  response_format: { type: "json_schema", json_schema: { name: "r", strict, schema } },
});
const lamp = { type: "function", function: { name: "lamp", parameters: object({ on: { type: "boolean" } }) } };
const dial = {
  type: "function",
  function: { name: "dial", parameters: object({ to: { $ref: "#/$defs/n" } }, { $defs: { n: { enum: [1, 2] } } }) },
};
const roomy = () => copyOfTiny("qwen3", { max_position_embeddings: 2048 });
let api;

beforeAll(async () => {
  api = await serve(roomy(), ["--nodes", 2, "--default-stop", "a"]);
});

it("enforces a schema of every kind of keyword, strict or not", async () => {
  const schema = object({
    n: { type: ["integer", "null"], exclusiveMinimum: -13, maximum: 120 },
    x: { type: "number", minimum: 0, maximum: 9, multipleOf: 0.01 },
    s: { type: "string", minLength: 2, maxLength: 500 },
    p: { type: "string", pattern: "(?i)^[a-z]{2}\\-\\d$" },
    day: { type: "string", format: "date" },
    set: { type: "array", items: { enum: ['é\n"', 3, null] }, uniqueItems: true },
    same: { $ref: "#/properties/n" },
  });
  for (const strict of [true, false]) {
    const { choices, error } = await api.chat({ ...ask, ...format(schema, strict), n: 12, temperature: 1.5 });
    expect(error?.message).toBeUndefined();
    const finished = choices.filter(({ finish_reason }) => finish_reason === "stop");
    expect(finished.length).toBeGreaterThan(6);
    expect(finished.flatMap(({ message }) => judgeOf(schema)(message.content) ?? [])).toEqual([]);
  }
});

it.runIf(FULL)("serves the whole corpus, as a format and as a forced tool", { timeout: 900_000 }, async () => {
  const own = await serve(copyOfTiny("qwen3", { max_position_embeddings: 16_384 }), ["--nodes", 1]);
  let finished = 0;
  for (const [index, [name, schema]] of CORPUS.entries()) {
    const strict = index % 2 === 0;
    const tools = [{ type: "function", function: { name: "f", strict, parameters: schema } }];
    const asTool = { tools, tool_choice: "required", parallel_tool_calls: false };
    for (const use of schema.type === "array" ? [format(schema)] : [format(schema, !strict), asTool]) {
      const { choices, error } = await own.chat({ ...ask, ...use, max_tokens: 150 });
      expect(error?.message, name).toBeUndefined();
      const [{ finish_reason, message }] = choices;
      if (finish_reason === "length") continue;
      expect(judgeOf(schema)(message.content ?? message.tool_calls[0].function.arguments), name).toBeUndefined();
      finished++;
    }
  }
  expect(finished).toBeGreaterThan(CORPUS.length);
});

it("shows the model the format's schema, name and description", async () => {
  const promptTokens = async (json_schema) =>
    (await api.chat({ ...ask, max_tokens: 1, response_format: { type: "json_schema", json_schema } })).usage
      .prompt_tokens;
  const words = "the colour of the light";
  const schema = object({ a: { type: "string" } });
  const plain = await promptTokens({ schema });
  for (const more of [
    { schema: object({ a: { type: "string", description: words } }) },
    { schema, description: words },
    { schema, name: words },
  ])
    expect(await promptTokens(more)).toBeGreaterThan(plain + 4);
});

it("shows the model less of a schema that the context has no room for, and enforces all of it", async () => {
  const codes = Array.from({ length: 1500 }, (_, index) => `c${index}`);
  const promptTokens = async (schema) => {
    const { choices, usage } = await api.chat({ ...ask, ...format(schema) });
    expect(codes).toContain(JSON.parse(choices[0].message.content));
    return usage.prompt_tokens;
  };
  const bare = (await api.chat({ ...ask, max_tokens: 1 })).usage.prompt_tokens;
  expect(await promptTokens({ enum: codes })).toBeGreaterThan(bare + 20);
  expect(await promptTokens({ enum: codes, description: codes.join() })).toBe(bare);
  const long = { ...ask, ...format({ enum: codes }), messages: [{ role: "user", content: codes.join() }] };
  expect((await api.chat(long)).error.code).toBe("context_length_exceeded");
});

it("serves more different schemas at once than it has processes for", async () => {
  const values = Array.from({ length: 10 }, (_, index) => String(index));
  const replies = await Promise.all(values.map((value) => api.chat({ ...ask, ...format({ const: Number(value) }) })));
  expect(replies.map(({ choices }) => choices[0].message.content)).toEqual(values);
});

it("enforces json_object, and calls a cut-off value length", async () => {
  const body = { ...ask, response_format: { type: "json_object" }, n: 8 };
  const finished = (await api.chat(body)).choices.filter(({ finish_reason }) => finish_reason === "stop");
  expect(finished.length).toBeGreaterThan(0);
  for (const { message } of finished) expect(JSON.parse(message.content)?.constructor).toBe(Object);
  expect((await api.chat({ ...body, max_tokens: 1 })).choices[0].finish_reason).toBe("length");
});

it("names the tool and the path in a refusal", async () => {
  const bad = { type: "function", function: { name: "bad", parameters: object({ a: { type: "nonsense" } }) } };
  const { status, error } = await api.chat({ ...ask, tools: [lamp, bad], tool_choice: "required" });
  expect([status, error.param, error.code]).toEqual([400, "tools", "invalid_json_schema"]);
  expect(error.message).toMatch(/tool 'bad' at #\/properties\/a\/type: .* Use one of/);
  expect(api.process.output).not.toMatch(/nonsense/);
});

it("lets a tool that cannot be read take any object, unless it is strict", async () => {
  const errorWith = async (strict) => {
    const tools = [{ type: "function", function: { name: "bad", strict, parameters: object({ a: { type: "x" } }) } }];
    return (await api.chat({ ...ask, max_tokens: 2, tools, ...format({}) })).error?.code;
  };
  expect([await errorWith(false), await errorWith(true)]).toEqual([undefined, "invalid_json_schema"]);
});

it("begins a reply again when it comes to a dead end, a few times at most", async () => {
  // After the digit 4, the only way on is to close a value that satisfies both branches.
  const digit = { type: "integer", minimum: 1, maximum: 9 };
  const schema = { oneOf: [object({ a: digit }), object({ a: { const: 4 } })] };
  const FOUR = 19;
  const body = { ...ask, ...format(schema), temperature: 0 };
  const nudged = { ...body, logit_bias: { [FOUR]: 1 } };
  const greedy = await api.chat({ ...nudged, ...format(object({ a: digit })) });
  expect(JSON.parse(greedy.choices[0].message.content)).toEqual({ a: 4 });
  const { choices } = await api.chat({ ...nudged, n: 2 });
  expect(choices.flatMap(({ message }) => judgeOf(schema)(message.content) ?? [])).toEqual([]);
  const { status, error } = await api.chat({ ...body, logit_bias: { [FOUR]: 100 } });
  expect([status, error.code]).toEqual([400, "schema_not_satisfied"]);
});

it("follows a GBNF grammar in chat, Responses and completions", async () => {
  const body = { grammar: 'root ::= ("yes" | "né") " " [0-9]{2}', seed: 1, temperature: 1.5 };
  const chat = await api.chat({ ...ask, ...body, n: 3 });
  const completion = await api.complete({ ...body, prompt: ["a", "b"], n: 2, max_tokens: 20 });
  const response = await api.json("/v1/responses", { ...body, input: "Hi" });
  const texts = [
    ...chat.choices.map(({ message }) => message.content),
    ...completion.choices.map(({ text }) => text),
    response.output[0].content[0].text,
  ];
  expect(texts).toEqual(Array(8).fill(expect.stringMatching(/^(yes|né) \d\d$/)));
  const stopped = await api.complete({ grammar: 'root ::= "ab;cd"', prompt: "a", stop: ";" });
  expect(stopped.choices[0].text).toBe("ab");
  for (const bad of [{ grammar: "root ::= none" }, { ...body, ...format({}) }])
    expect(await api.chat({ ...ask, ...bad })).toMatchObject({ status: 400, error: { param: "grammar" } });
});

it("has a strict tool's free call written again if it is wrong", async () => {
  // One more tool than there are grammars at once.
  const names = [..."abcdefghi"];
  const calls = names.map((name) => `<tool_call>\n{"name": "${name}", "arguments": {"to": 7}}\n</tool_call>`);
  const scripted = await serveScript(calls);
  const turnedTo = async (strict, allowed, type = "integer") => {
    const parameters = object({ to: { type, const: allowed } });
    const tools = names.map((name) => ({ type: "function", function: { name, strict, parameters } }));
    const { choices } = await scripted.chat({ messages: ask.messages, temperature: 0, tools });
    return choices[0].message.tool_calls.map((call) => call.function.name + JSON.parse(call.function.arguments).to);
  };
  expect(await turnedTo(false, 1)).toEqual(names.map((name) => `${name}7`));
  expect(await turnedTo(true, 7)).toEqual(names.map((name) => `${name}7`));
  expect(await turnedTo(true, 1)).toEqual(names.map((name) => `${name}1`));
  expect(await turnedTo(true, 1, "nonsense")).toEqual(names.map((name) => `${name}7`));
});

it("reads PHP's empty maps as objects", async () => {
  const bodyWith = (empty) => ({
    ...ask,
    max_tokens: 8,
    temperature: 0,
    logit_bias: empty,
    chat_template_kwargs: empty,
    tools: [{ type: "function", function: { name: "now", parameters: empty } }],
  });
  const [php, usual] = [await api.chat(bodyWith([])), await api.chat(bodyWith({}))];
  expect(php).toMatchObject({
    status: 200,
    choices: usual.choices,
    usage: { prompt_tokens: usual.usage.prompt_tokens },
  });
  expect((await api.chat(bodyWith([1]))).status).toBe(400);
});

it("applies the grammar after the reasoning", async () => {
  const { choices, usage } = await api.chat({
    ...ask,
    ...format({ type: "boolean" }),
    reasoning_effort: "low",
    logit_bias: { 504: 3, 502: 50 },
  });
  expect(choices[0].message).toMatchObject({
    reasoning_content: expect.stringMatching(/./),
    content: expect.stringMatching(/^(true|false)$/),
  });
  expect(usage.completion_tokens_details.reasoning_tokens).toBeLessThan(usage.completion_tokens);
});

const FORMATS = FULL ? ["generic", "hermes", "llama3", "mistral"] : ["generic", "mistral"];

describe.each(FORMATS)("forced tools in the %s format", (template) => {
  let own;
  beforeAll(async () => {
    own =
      template === "generic"
        ? api
        : await serve(roomy(), ["--chat-template", fixture("templates", `${template}.jinja`)]);
  });

  it("may be called, or the format answered in", async () => {
    // On a template whose calls are bare JSON, this answer looks like one.
    const answer = { name: "lamp" };
    const body = { ...ask, ...format({ const: answer }), tools: [lamp], parallel_tool_calls: false };
    const { choices } = await own.chat({ ...body, n: 24, logit_bias: {}, temperature: 2 });
    const outcomes = choices.map(({ finish_reason, message }) =>
      [finish_reason, message.content ?? message.tool_calls[0].function.name].join(" "),
    );
    expect(new Set(outcomes)).toEqual(new Set(["tool_calls lamp", `stop ${JSON.stringify(answer)}`]));
  });

  it("are called, one or several", async () => {
    const callsFor = async (extra) => {
      const { choices, error } = await own.chat({
        ...ask,
        tools: [lamp, dial],
        max_tokens: 600,
        logit_bias: { 502: 1 },
        ...extra,
      });
      expect(error?.message).toBeUndefined();
      const done = choices.filter(({ finish_reason }) => finish_reason !== "length");
      for (const choice of done)
        expect(choice).toMatchObject({ finish_reason: "tool_calls", message: { content: null } });
      return done.map(({ message }) =>
        message.tool_calls.map((call) => call.function.name + JSON.stringify(JSON.parse(call.function.arguments))),
      );
    };
    const small = { tools: [lamp] };
    expect(await callsFor({ ...small, tool_choice: { type: "function", function: { name: "lamp" } } })).toEqual([
      [expect.stringMatching(/^lamp\{"on":(true|false)\}$/)],
    ]);
    const single = await callsFor({
      ...(template === "generic" && { tools: [dial] }),
      tool_choice: "required",
      parallel_tool_calls: false,
      n: 8,
    });
    expect(single).toEqual(Array(8).fill([expect.stringMatching(/^(lamp\{"on":(true|false)|dial\{"to":[12])\}$/)]));
    const several = await callsFor({ ...small, tool_choice: "required", n: 24 });
    expect(Math.max(...several.map(({ length }) => length))).toBeGreaterThan(1);
    expect(
      (await own.chat({ ...ask, ...small, tool_choice: { type: "function", function: { name: "other" } } })).error
        .param,
    ).toBe("tool_choice");
  });
});
