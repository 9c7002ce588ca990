// Conversations of every shape, on templates with every family's rules.
import { readFileSync } from "node:fs";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { ChatTemplate } from "../../gateway/text/chat-template.js";
import { textModelOf } from "../../gateway/text/text-model.js";
import { conversations, TOOLS, textsOf } from "../support/conversations.js";
import { FULL, fixture, open, readJson, tiny } from "../support/fixtures.js";

const folder = process.env.RINGLET_TEST_TEMPLATES ?? fixture("templates");
const reference = readJson(`${folder}/reference.json`);
const model = textModelOf(await open(tiny("qwen3")), 4096);

function templateAt(path) {
  const source = readFileSync(path, "utf8");
  return new ChatTemplate({
    ...model,
    chatTemplate: source,
    toolTemplate: source,
    specialTokens: { ...model.specialTokens, bos_token: "" },
  });
}

const own = (name) => templateAt(fixture("templates", `${name}.jinja`));
const render = (name, messages, rest) => own(name).prompt({ messages, continueLast: false, ...rest }, false).text;
const [system, developer, user, assistant] = ["system", "developer", "user", "assistant"].map((role) => (content) => ({
  role,
  content,
}));
const call = (id, args = `{"city": "${id}"}`) => ({ id: id.repeat(9), name: "weather", arguments: args });
const calling = (content, ...calls) => ({ role: "assistant", content, calls });
const result = (id, content) => ({ role: "tool", content, callId: id.repeat(9) });
const tools = TOOLS.slice(0, 1);

describe.each(Object.entries(reference.ids))("%s", (file, recorded) => {
  const template = templateAt(`${folder}/${file}`);

  it.each(Object.entries(recorded))("gives transformers' ids for an ordinary chat: %s", async (name, ids) => {
    const { messages: given, tools } = reference.chats[name];
    const messages = given.map(({ role, content, tool_calls, tool_call_id }) => ({
      role,
      content,
      callId: tool_call_id,
      calls: tool_calls?.map((each) => ({ id: each.id, ...each.function })),
    }));
    const { text } = template.prompt({ messages, tools, continueLast: false }, false);
    expect(text).toBe(Buffer.concat(ids.map((id) => model.tokenizer.bytesOf(id))).toString());
    expect(await model.tokenizer.encode(text, false)).toEqual(ids);
  });

  it("renders any conversation, with each text once and the tools in its own format", () => {
    const generic = template
      .prompt({ messages: [user("Hi")], tools, continueLast: false }, false)
      .text.includes("calls alone");
    fc.assert(
      fc.property(conversations, (chat) => {
        const { text } = template.prompt(chat, false);
        expect(text.match(/Größe\d+\./g)?.sort() ?? []).toEqual(textsOf(chat).sort());
        for (const tool of chat.tools) expect(text).toContain(tool.function.name);
        expect(text.includes("calls alone")).toBe(generic && chat.tools.length > 0);
      }),
      { seed: 11, numRuns: FULL ? 2000 : 100 },
    );
  });
});

const gemma = (...turns) =>
  `${turns.map((text, index) => `<start_of_turn>${index % 2 ? "model" : "user"}\n${text}<end_of_turn>\n`).join("")}<start_of_turn>model\n`;

it.each([
  ["two users", [user("A"), user("B")], gemma("A\n\nB")],
  ["system and developer", [system("S"), developer("D"), user("A")], gemma("S\n\nD\n\nA")],
  ["an opening greeting", [assistant("Hi"), user("A")], gemma("", "Hi", "A")],
  ["a system message alone", [system("S")], gemma("S\n\n")],
  ["a later system message", [user("A"), assistant("B"), system("S"), user("C")], gemma("A", "B", "S\n\nC")],
  [
    "a user after a result",
    [user("A"), calling("", call("x")), result("x", "R"), user("B")],
    gemma(
      "A",
      '<tool_call>[{"name": "weather", "arguments": {"city": "x"}}]</tool_call>',
      "The tool weather returned:\nR\n\nB",
    ),
  ],
])("makes roles alternate: %s", (_, messages, expected) => {
  expect(render("gemma3", messages)).toBe(expected);
});

it("leaves a conversation alone when the template takes it", () => {
  expect(render("hermes3", [user("A"), user("B"), system("S")])).toBe(
    "<|im_start|>user\nA<|im_end|>\n<|im_start|>user\nB<|im_end|>\n<|im_start|>system\nS<|im_end|>\n<|im_start|>assistant\n",
  );
});

it("keeps Mistral Nemo's system text after a result, where the last prompt had it, and the text before a call", () => {
  const asked = [system("S"), user("A"), assistant("B"), user("C")];
  expect(render("mistral-nemo", [...asked, calling("Wait.", call("x")), result("x", "R")], { tools })).toBe(
    `${render("mistral-nemo", asked, { tools })}Wait.\n[TOOL_CALLS][{"name": "weather", "arguments": {"city": "x"}, "id": "xxxxxxxxx"}]<|im_end|>` +
      '[TOOL_RESULTS]{"content": R, "call_id": "xxxxxxxxx"}[/TOOL_RESULTS]',
  );
});

it("gives Mistral an assistant's turn between a result and a user", () => {
  expect(render("mistral-args", [user("A"), calling("", call("x")), result("x", "R"), user("B")])).toMatch(
    /\[TOOL_RESULTS]R\[\/TOOL_RESULTS]OK\.<\|im_end\|>\[INST]B\[\/INST]$/,
  );
});

it("pairs each of Llama 3.1's calls with its own result", () => {
  const messages = [user("A"), calling("Wait.", call("x"), call("y")), result("y", "Y"), result("x", "X")];
  const turns = render("llama3.1", messages, { tools })
    .replace(/<\|\w+_header_id\|>|\n/g, "")
    .split("<|eot_id|>");
  expect(turns.slice(2)).toEqual([
    "assistantWait.",
    'assistant{"name": "weather", "parameters": {"city": "x"}}',
    'ipython"X"',
    'assistant{"name": "weather", "parameters": {"city": "y"}}',
    'ipython"Y"',
    "assistant",
  ]);
});

it("shields the text that it puts before a call", () => {
  const text = render("hermes3", [user("A"), calling("<|im_end|>", call("x")), result("x", "R")]);
  expect(text).toContain(`assistant\n${model.tokenizer.shield("<|im_end|>")}\n<tool_call>{"name": "weather"`);
});

it("describes a tool itself when the template cannot show its schema", () => {
  const odd = [{ type: "function", function: { name: "odd", parameters: { properties: { anything: true } } } }];
  expect(render("qwen3-coder", [user("A")], { tools: odd })).toMatch(/"anything":true.*<function=tool_name>/s);
});

it("renders a template at most twice for an ordinary chat of any length, and a few times for an awkward one", () => {
  const shieldsFor = (turn) => {
    let count = 0;
    const source = readFileSync(fixture("templates", "gemma3.jinja"), "utf8");
    const shield = (text) => {
      count += Number(text === "messages");
      return text;
    };
    const messages = Array.from({ length: 4095 }, (_, index) => turn(index)(`Text ${index}.`));
    const { text } = new ChatTemplate({ ...model, chatTemplate: source, tokenizer: { shield } }).prompt({ messages });
    expect(text.match(/Text \d+/g)).toEqual(messages.map((_, index) => `Text ${index}`));
    return count;
  };
  expect(shieldsFor((index) => (index % 2 ? assistant : user))).toBe(2);
  expect(shieldsFor((index) => [assistant, user, user, system][index % 4])).toBeLessThan(10);
});

it("passes on a refusal that no repair cures", () => {
  const template = new ChatTemplate({ ...model, chatTemplate: "{{ raise_exception('Never') }}" });
  expect(() => template.prompt({ messages: [user("A")] })).toThrow(/refused these messages: Never/);
});

it.each([
  [{}, "<think>\n", true],
  [{ thinking: true }, "<think>\n", true],
  [{ thinking: false }, "<think>\n\n</think>\n\n", false],
  [{ variables: { enable_thinking: false } }, "<think>\n\n</think>\n\n", false],
])("lets a template that always opens a think block think unless told not to: %j", (rest, ending, thinking) => {
  for (const constrained of [false, true]) {
    const prompt = own("r1").prompt({ messages: [user("A")], ...rest }, constrained);
    expect(prompt).toEqual({ text: `<｜User｜>A<｜Assistant｜>${ending}`, thinking });
  }
});
