// Tool calls and reasoning that the model chooses to write, in both dialects.
import { beforeAll, expect, it } from "vitest";
import { serveScript } from "../support/scripted.js";

const parameters = { type: "object", properties: { key: { type: "string" }, count: { type: "integer" } } };
const chat = {
  messages: [{ role: "user", content: "Look up a, then b." }],
  tools: [{ type: "function", function: { name: "lookup", parameters } }],
  temperature: 0,
};
const responses = {
  input: "Look up a, then b.",
  tools: [{ type: "function", name: "lookup", parameters }, { type: "web_search" }],
  temperature: 0,
};
const expected = ['{"key": "a"}', '{"key": "b"}'].map((args) => ({ name: "lookup", arguments: args }));
let api;

beforeAll(async () => {
  api = await serveScript([
    "<thi",
    "nk>\nTwo ",
    "steps.\n</think>\n\nOn it.",
    "\n<tool_",
    'call>\n{"name": "lookup", "arguments": {"key": "a',
    '"}}\n</tool_call>\n<tool_call>{"name": "lookup", ',
    '"arguments": {"key": "b"}}</tool_call>',
  ]);
});

it("streams reasoning, text and two calls as the deltas that clients expect", async () => {
  const choices = (await api.chunks("/v1/chat/completions", chat)).map((chunk) => chunk.choices[0]);
  const deltas = choices.map(({ delta }) => delta);
  const opening = (index) => ({
    tool_calls: [
      { index, id: expect.stringMatching(/^call_/), type: "function", function: { name: "lookup", arguments: "" } },
    ],
  });
  const more = (index, text) => ({ tool_calls: [{ index, function: { arguments: text } }] });
  expect(deltas).toEqual([
    { role: "assistant", content: "" },
    { reasoning_content: "Two" },
    { reasoning_content: " steps." },
    { content: "On it." },
    opening(0),
    more(0, '{"key": "a'),
    more(0, '"}'),
    opening(1),
    more(1, '{"key": "b"}'),
    {},
  ]);
  expect(deltas[4].tool_calls[0].id).not.toBe(deltas[7].tool_calls[0].id);
  expect(choices.at(-1).finish_reason).toBe("tool_calls");
});

it("gives the same whole, and honours the fields that limit calls", async () => {
  const choice = async (extra) => (await api.chat({ ...chat, ...extra })).choices[0];
  expect((await choice({})).message).toMatchObject({
    content: "On it.",
    reasoning_content: "Two steps.",
    tool_calls: expected.map((call) => ({ function: call })),
  });
  expect((await choice({ parallel_tool_calls: false })).message.tool_calls).toHaveLength(1);
  expect(await choice({ tool_choice: "none" })).toMatchObject({
    finish_reason: "stop",
    message: expect.not.objectContaining({ tool_calls: expect.anything() }),
  });
  const cut = await choice({ max_tokens: 5 });
  expect([cut.finish_reason, cut.message.tool_calls, cut.message.content]).toEqual([
    "length",
    undefined,
    expect.not.stringContaining("tool_call"),
  ]);
});

it("streams the Responses sequence, whose items can be sent back", async () => {
  const stream = api.openai.responses.stream(responses);
  const events = [];
  for await (const event of stream) events.push(event);
  const text = (kind, deltas) => [
    "output_item.added",
    "content_part.added",
    ...Array(deltas).fill(`${kind}.delta`),
    `${kind}.done`,
    "content_part.done",
    "output_item.done",
  ];
  const call = (deltas) => [
    "output_item.added",
    ...Array(deltas).fill("function_call_arguments.delta"),
    "function_call_arguments.done",
    "output_item.done",
  ];
  const types = [
    "created",
    "in_progress",
    ...text("reasoning_text", 2),
    ...text("output_text", 1),
    ...call(2),
    ...call(1),
    "completed",
  ];
  expect(events.map(({ type, sequence_number }) => [sequence_number, type])).toEqual(
    types.map((type, index) => [index, `response.${type}`]),
  );

  const { output, usage } = await stream.finalResponse();
  expect(output).toMatchObject([
    { type: "reasoning", content: [{ text: "Two steps." }] },
    { type: "message", content: [{ text: "On it." }] },
    ...expected,
  ]);
  expect(usage).toMatchObject({
    output_tokens: 8,
    output_tokens_details: { reasoning_tokens: 2 },
    total_tokens: usage.input_tokens + 8,
  });

  const results = output.slice(2).map(({ call_id }) => ({ type: "function_call_output", call_id, output: "7" }));
  const next = await api.openai.responses.create({
    ...responses,
    input: [{ role: "user", content: responses.input }, ...output, ...results],
    max_output_tokens: 1,
  });
  const { message } = (await api.chat(chat)).choices[0];
  const history = [
    ...chat.messages,
    message,
    ...message.tool_calls.map(({ id }) => ({ role: "tool", tool_call_id: id, content: "7" })),
  ];
  expect(next.usage.input_tokens).toBe(
    (await api.chat({ ...chat, messages: history, max_tokens: 1 })).usage.prompt_tokens,
  );
  expect(next).toMatchObject({
    status: "incomplete",
    incomplete_details: { reason: "max_output_tokens" },
    store: false,
  });
});

it("refuses what needs stored state", async () => {
  await expect(api.openai.responses.retrieve("resp_1")).rejects.toMatchObject({
    status: 400,
    message: expect.stringContaining("stores nothing"),
  });
  expect((await api.json("/v1/responses", { input: [{ type: "item_reference", id: "msg_1" }] })).error.message).toMatch(
    /stores nothing/,
  );
});

// A piece in an array is a special token, as it is in the family's own tokenizer.
const SCRIPTS = {
  "llama3.1": [
    ["<|python_tag|>"],
    '{"name": "lookup", "parameters": {"key": "a"}}; ',
    '{"name": "lookup", "parameters": {"key": "b"}}',
  ],
  "mistral-nemo": [
    ["[TOOL_CALLS]"],
    '[{"name": "lookup", "arguments": {"key": "a"}}, ',
    '{"name": "lookup", "arguments": {"key": "b"}}]',
  ],
  "mistral-args": [["[TOOL_CALLS]"], "lookup", ["[ARGS]"], '{"key": "a"}'],
  "mistral-call-id": [["[TOOL_CALLS]"], "lookup", ["[CALL_ID]"], "a1B2c3D4e", ["[ARGS]"], '{"key": "a"}'],
  "qwen3-coder": [
    ["<tool_call>"],
    "\n<function=lookup>\n<parameter=key>\n",
    "007\n</parameter>\n<parameter=count>\n",
    "7\n</parameter>\n</function>\n",
    ["</tool_call>"],
  ],
};

it.each([
  ["llama3.1", ['{"key": "a"}', '{"key": "b"}']],
  ["mistral-nemo", ['{"key": "a"}', '{"key": "b"}']],
  ["mistral-args", ['{"key": "a"}']],
  ["mistral-call-id", ['{"key": "a"}']],
  ["qwen3-coder", ['{"key": "007", "count": 7}']],
])("parses %s's calls from its special tokens, takes them back, and forces one", async (template, written) => {
  const own = await serveScript(SCRIPTS[template], template);
  const { message } = (await own.chat(chat)).choices[0];
  const calls = written.map((args) => ({ function: { name: "lookup", arguments: args } }));
  expect(message).toMatchObject({ content: null, tool_calls: calls });
  const results = message.tool_calls.map(({ id }) => ({ role: "tool", tool_call_id: id, content: "7" }));
  expect((await own.chat({ ...chat, messages: [...chat.messages, message, ...results] })).status).toBe(200);

  const fixed = {
    type: "object",
    properties: { count: { const: 3 } },
    required: ["count"],
    additionalProperties: false,
  };
  const tool = { type: "function", function: { name: "count", parameters: fixed } };
  const forced = (await own.chat({ ...chat, tools: [tool], tool_choice: tool })).choices[0].message;
  const parsed = forced.tool_calls.map((call) => [call.function.name, JSON.parse(call.function.arguments)]);
  expect([forced.content, parsed]).toEqual([null, [["count", { count: 3 }]]]);
});

it("tells gpt-oss the effort in both dialects, reads past <|end|> and ends at <|call|>", async () => {
  const thought = ["<|channel|>analysis<|message|>Look.", ["<|end|>"]];
  const header = [["<|start|>"], "assistant to=functions.lookup", ["<|constrain|>"], "json<|message|>"];
  const own = await serveScript([...thought, ...header, '{"key": "a"}', ["<|call|>"], "More"], "published/gpt-oss");
  expect((await own.chat(chat)).choices[0]).toMatchObject({
    finish_reason: "tool_calls",
    message: { content: null, reasoning_content: "Look.", tool_calls: [{ function: expected[0] }] },
  });

  const tokensAt = async (extra) => (await own.chat({ ...chat, ...extra, max_tokens: 1 })).usage.prompt_tokens;
  const low = await tokensAt({ chat_template_kwargs: { reasoning_effort: "low" } });
  expect(await tokensAt({})).not.toBe(low);
  expect(await tokensAt({ reasoning_effort: "minimal" })).toBe(low);
  const { output, usage } = await own.openai.responses.create({ ...responses, reasoning: { effort: "low" } });
  expect([output.map(({ type }) => type), usage.input_tokens]).toEqual([["reasoning", "function_call"], low]);
});

it("lets a model whose template opens a think block think, unless the client turns that off", async () => {
  const own = await serveScript(["Hmm.</thi", "nk>Yes."], "r1");
  const reply = async (extra) =>
    (await own.chat({ messages: chat.messages, temperature: 0, ...extra })).choices[0].message;
  expect(await reply({})).toMatchObject({ reasoning_content: "Hmm.", content: "Yes." });
  expect(await reply({ reasoning_effort: "none" })).not.toHaveProperty("reasoning_content");
  const { output } = await own.openai.responses.create({ input: "Well?", temperature: 0 });
  expect(output.map(({ type, content }) => [type, content[0].text])).toEqual([
    ["reasoning", "Hmm."],
    ["message", "Yes."],
  ]);
});

it.each([
  ["a token that the config does not list", [["<|end|>"]]],
  ["plain text", ["<|e", "nd|>"]],
])("ends a chat reply at the template's end of turn, which is %s", async (_, ending) => {
  const own = await serveScript(["Done.", ...ending, " Next turn"], "phi3");
  const [choice] = (await own.chat({ messages: chat.messages, temperature: 0 })).choices;
  expect([choice.message.content, choice.finish_reason]).toEqual(["Done.", "stop"]);
  expect(await own.text({ prompt: "x", temperature: 0 })).toMatch(/Next turn$/);
});
