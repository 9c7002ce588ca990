// Conversations of every shape, on templates with every family's rules.
import { readFileSync } from "node:fs";
import { gunzipSync } from "node:zlib";
import fc from "fast-check";
import { describe, expect, it, vi } from "vitest";
import { ChatTemplate } from "../../gateway/text/chat-template.js";
import { textModelOf } from "../../gateway/text/text-model.js";
import { conversations, TOOLS, textsOf } from "../support/conversations.js";
import { FULL, fixture, open, tiny } from "../support/fixtures.js";
import { REPLY_FAMILIES } from "../support/reply-families.js";
import { textModelWith } from "../support/scripted-turns.js";

const folder = process.env.RINGLET_TEST_TEMPLATES ?? fixture("templates");
const reference = JSON.parse(gunzipSync(readFileSync(`${folder}/reference.json.gz`)).toString());
vi.setSystemTime(new Date(reference.today));
const model = textModelOf(await open(tiny("qwen3")), 4096);

function templateAt(path) {
  const source = readFileSync(path, "utf8");
  return new ChatTemplate({
    ...model,
    chatTemplate: source,
    toolTemplate: source,
    markerTokens: REPLY_FAMILIES["deepseek-r1"].markup,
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
    const { messages: given, tools, thinking } = reference.chats[name];
    const messages = given.map(({ role, content, reasoning_content, tool_calls, tool_call_id }) => ({
      role,
      content,
      reasoning: reasoning_content,
      callId: tool_call_id,
      calls: tool_calls?.map((each) => ({ id: each.id, ...each.function })),
    }));
    const { text } = template.prompt(
      { messages, tools, thinking, effort: thinking && "high", continueLast: false },
      false,
    );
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

describe("where a published template cannot show a chat as it stands", () => {
  const published = (name, messages, rest) => render(`published/${name}`, messages, { tools, ...rest });
  const asked = [user("A"), { ...calling("Wait.", call("x"), call("y")), reasoning: "Hm." }];
  const round = [...asked, result("y", "Y"), result("x", "X")];
  const lastTurns = (name, from) => published(name, round).split(from).at(-1);

  it("gives gpt-oss its reasoning, its preamble, and one call at a time", () => {
    const exchange = (city) =>
      `<|start|>assistant to=functions.weather<|channel|>commentary json<|message|>{"city": "${city}"}<|call|>` +
      `<|start|>functions.weather to=assistant<|channel|>commentary<|message|>"${city.toUpperCase()}"<|end|>`;
    expect(lastTurns("gpt-oss", "<|message|>A<|end|>")).toBe(
      "<|start|>assistant<|channel|>analysis<|message|>Hm.<|end|>" +
        `<|start|>assistant<|channel|>commentary<|message|>Wait.<|end|>${exchange("x")}${exchange("y")}<|start|>assistant`,
    );
  });

  it.each(["gemma-4", "gemma-4-early"])("keeps %s's turn open after text, calls and results", (name) => {
    expect(lastTurns(name, "<|turn>model\n").replaceAll('<|"|>', "'")).toBe(
      "<|channel>thought\nHm.\n<channel|>Wait.<|tool_call>call:weather{city:'x'}<tool_call|>" +
        "<|tool_call>call:weather{city:'y'}<tool_call|><|tool_response>response:weather{value:'X'}<tool_response|>" +
        "<|tool_response>response:weather{value:'Y'}<tool_response|>",
    );
  });

  it("describes a tool itself when an early Gemma 4 would leave a parameter out", () => {
    const parameters = { type: "object", properties: { type: { type: "string", description: "Its kind" } } };
    const typed = { tools: [{ type: "function", function: { name: "make", parameters } }] };
    expect(published("gemma-4-early", [user("A")], typed)).toContain('"description":"Its kind"');
    expect(published("gemma-4", [user("A")], typed)).toContain('type:{description:<|"|>Its kind');
  });

  it("numbers Kimi's calls and results through the conversation", () => {
    const ids = published("kimi-k2-thinking", [...round, ...round]).match(/(?<=functions\.weather:)\d/g);
    expect(ids.join("")).toBe("01012323");
  });

  it("lists the tools for DeepSeek-V3, and gives it a turn of calls with no content", () => {
    const text = published("deepseek-v3", [user("A"), calling("Wait.", call("x")), result("x", "X")]);
    expect(text).toContain(JSON.stringify(tools));
    expect(text.split("<｜User｜>A")[1]).toBe(
      "<｜Assistant｜>Wait.\n<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>weather\n" +
        '```json\n{"city": "x"}\n```<｜tool▁call▁end｜>' +
        "<｜tool▁outputs▁begin｜><｜tool▁output▁begin｜>X<｜tool▁output▁end｜><｜tool▁outputs▁end｜>",
    );
  });

  it("writes Granite 3's calls with its own token, which a client cannot write", async () => {
    const text = textModelWith("granite-3.3", ["<|end_of_text|>", "<|tool_call|>"], []);
    const marker = "<|tool_call|>";
    const messages = [user("A"), calling(marker, { id: "x", name: marker, arguments: `{"a": "${marker}"}` })];
    const shielded = text.tokenizer.shield(marker);
    expect(new ChatTemplate(text).prompt({ messages }).text).toContain(
      `${shielded}\n\n${marker}[{"name": "${shielded}", "arguments": {"a": "${shielded}"}}]<|end_of_text|>`,
    );
  });

  it.each(["gpt-oss", "gemma-4", "minimax-m2"])("keeps %s's own tools when a result has lost its call", (name) => {
    const text = published(name, [result("x", "Sunny"), user("A")]);
    expect([text.includes("Sunny"), text.includes("calls alone")]).toEqual([true, false]);
  });
});

it.each([
  ["qwen3.5", "<think>\n\n</think>\n\n", "<think>\n", false],
  ["gpt-oss", "assistant<|channel|>analysis<|message|><|end|>", "assistant<|channel|>analysis<|message|>", true],
  ["gemma-4", "model\n<|channel>thought\n<channel|>", "model\n<|channel>thought\n", false],
  ["glm-4.5", "<|assistant|>\n<think></think>", "<|assistant|>\n<think>", false],
  ["glm-4.7", "<|assistant|></think>", "<|assistant|><think>", false],
  ["minimax-m2", "ai\n<think>\n\n</think>\n\n", "ai\n<think>\n", true],
  ["deepseek-v3.1", "<｜Assistant｜></think>", "<｜Assistant｜><think>", false],
  ["kimi-k2-thinking", "<|im_middle|><think></think>", "<|im_middle|><think>", true],
  ["smollm3", "assistant\n<think>\n\n</think>\n", "assistant\n<think>\n", false],
])("ends %s's prompt for a grammar with thinking off, on, and not asked for", (name, off, on, thinksUnasked) => {
  const template = own(`published/${name}`);
  const cases = [
    [{ thinking: false }, false],
    [{ thinking: true }, true],
    [{ thinking: false, variables: { enable_thinking: true } }, true],
    [{ variables: { thinking: true } }, true],
    [{}, thinksUnasked],
  ];
  for (const [rest, wanted] of cases) {
    const { text, thinking } = template.prompt({ messages: [user("A")], ...rest }, true);
    const ending = wanted ? on : off;
    expect([text.slice(-ending.length), thinking]).toEqual([ending, wanted]);
  }
});

it("turns DeepSeek-R1's thinking off after a result too, where its template opens no thought", () => {
  const messages = [user("A"), calling("", call("x")), result("x", "X")];
  expect(render("published/deepseek-r1", messages, { thinking: false })).toMatch(/end｜><think>\n\n<\/think>\n\n$/);
});

it("gives Qwen3.8 only the efforts that its template takes", () => {
  const promptAt = (rest) => render("published/qwen3.8", [user("A")], { thinking: true, ...rest });
  expect(promptAt({ effort: "minimal" })).toBe(promptAt({ variables: { reasoning_effort: "low" } }));
  expect(promptAt({ effort: "minimal" })).not.toBe(promptAt({ effort: "max" }));
});

it("shields the text that it puts before a call", () => {
  const text = render("hermes3", [user("A"), calling("<|im_end|>", call("x")), result("x", "R")]);
  expect(text).toContain(`assistant\n${model.tokenizer.shield("<|im_end|>")}\n<tool_call>{"name": "weather"`);
});

it("describes tools itself in a chat that has no messages", () => {
  const source = "{% for message in messages %}{{ message.role }}: {{ message.content }}{% endfor %}";
  const template = new ChatTemplate({ ...model, chatTemplate: source, toolTemplate: source });
  const { text } = template.prompt({ messages: [], tools, continueLast: false }, false);
  expect(text.split("\n").slice(0, 2)).toEqual([
    "system: You have access to the following tools:",
    `<tools>${JSON.stringify(tools)}</tools>`,
  ]);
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
