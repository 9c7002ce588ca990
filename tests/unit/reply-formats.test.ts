// Each family's reasoning and calls, from token ids, on its published template.
import { describe, expect, it } from "vitest";
import { FULL } from "../support/fixtures.js";
import { REPLY_FAMILIES } from "../support/reply-families.js";
import { scriptedTurns, textModelWith } from "../support/scripted-turns.js";

const properties = {
  text: { type: "string" },
  code: { type: "string" },
  count: { type: "integer" },
  flags: { type: "array" },
  place: { type: "object" },
};
const save = { name: "save", description: "Saves", parameters: { type: "object", properties, required: ["count"] } };
const tools = [save, { name: "get-time" }].map((each) => ({ type: "function", function: each }));
const args = {
  text: ' a "b" \\ {c: [d]},\n\n<e> é 😀\n',
  code: "007",
  count: 7,
  flags: [true, null, "x"],
  place: { "a b": -1.5 },
};
const thought = "Is a < b?\n\nOui, é.";
const chat = { tools, thinking: true };
const shape = { schema: { type: "object", required: ["count"] }, param: "response_format", owner: "the format" };

/** Converters, and makers from one release to the next, disagree on which of the markup's tokens are special. */
function modelOf(name, kind = "special") {
  const { special, markup } = REPLY_FAMILIES[name];
  const text =
    kind === "special" ? textModelWith(name, [...special, ...markup], []) : textModelWith(name, special, markup);
  return { turn: scriptedTurns(text), tokenizer: text.tokenizer };
}

/** A GGUF file has Harmony's markup as special tokens too, since its converter goes by their spelling. */
const CASES = Object.keys(REPLY_FAMILIES).flatMap((name) =>
  (name === "gpt-oss" ? ["special"] : ["special", "added"]).map((kind) => [name, kind]),
);

describe.each(CASES)("%s, with its markup as %s tokens", (name, kind) => {
  const family = REPLY_FAMILIES[name];
  const { turn, tokenizer } = modelOf(name, kind);
  const replyTo = async (scripts, request) => (await turn(scripts, { chat, ...request })).reply;
  const reasoning = family.reasons ? thought : "";
  const one = [["save", args]];
  const several = family.oneCall ? one : [...one, ["get-time", {}]];
  const called = (calls, content = "") => ({ reasoning, content, calls, reason: "tool_calls" });
  const answered = (content) => ({ reasoning, content, calls: [], reason: "stop" });
  const free = (text) => family.thought(thought) + text;
  const forcing = (calls) => family.forcedThought(thought) + family.forced(calls) + family.last;

  it("separates reasoning from an answer, and ends with the turn", async () => {
    const script = free(`${family.answer("It is <b>dry</b>.")}${family.end}More`);
    expect(await replyTo(script)).toEqual(answered("It is <b>dry</b>."));
    expect(await replyTo(script, { chat: { thinking: true } })).toEqual(answered("It is <b>dry</b>."));
  });

  it("reads text and then calls", async () => {
    const script = free(`${family.preamble("On it.")}${family.calls(several)}${family.last}More`);
    expect(await replyTo(script)).toEqual(called(several, "On it."));
    expect(await replyTo(script, { parallelCalls: false })).toEqual(called(one, "On it."));
    expect(await replyTo(script, { toolChoice: "none" })).toMatchObject({ calls: [], reason: "stop" });
  });

  it("keeps the markers that a value quotes", async () => {
    const quoting = [["save", { text: `${family.markup.join(" or ")} or </parameter> too`, count: 1 }]];
    const spelled = [["save", { text: "QUOTED", count: 1 }]];
    // JSON's escapes would not matter to a format that has none.
    const value = family.calls([["save", { text: '"' }]]).includes('\\"')
      ? JSON.stringify(quoting[0][1].text).slice(1, -1)
      : quoting[0][1].text;
    const script = free(family.calls(spelled).replace("QUOTED", tokenizer.shield(value)) + family.last);
    expect((await replyTo(script)).calls).toEqual(quoting);
  });

  it("gives a call to an unknown tool as text", async () => {
    const reply = await replyTo(free(family.calls([["other", { text: "x1" }]]) + family.last));
    expect(reply).toEqual(answered(expect.stringMatching(/other.*text.*x1/s)));
  });

  it.runIf(FULL || kind === "special")("gives only whole calls, wherever the token limit falls", async () => {
    const calls = [
      ["save", { code: "a", count: 12 }],
      ["save", { count: 34 }],
    ].slice(0, several.length);
    const script = family.thought("Hm") + family.calls(calls);
    const { length } = await tokenizer.encode(script, false);
    const counts = [];
    for (let maxTokens = length; maxTokens > 0; maxTokens -= FULL ? 1 : 3) {
      const reply = await replyTo(script, { maxTokens, chat: { ...chat, tools: tools.slice(0, 1) } });
      expect([reply.calls, reply.reason]).toEqual([calls.slice(0, reply.calls.length), "length"]);
      counts.unshift(reply.calls.length);
    }
    expect([counts, counts.at(-1)]).toEqual([counts.toSorted(), calls.length]);
  });

  it("forces calls after the reasoning", async () => {
    const named = { toolChoice: { name: "save" } };
    expect(await replyTo(forcing(several), { toolChoice: "required" })).toEqual(called(several));
    expect(await replyTo(forcing(one), named)).toEqual(called(one));
    for (const wrong of [forcing([["get-time", {}]]), forcing([["save", {}]]), family.forcedThought("a") + family.end])
      await expect(replyTo(wrong, named)).rejects.toThrow(/forbidden/);
  });

  it("takes a call or an answer in the format, after the reasoning", async () => {
    const answering = (text) => family.forcedThought(thought) + family.forcedAnswer(text) + family.end;
    const format = { format: { shape } };
    expect(await replyTo(answering('{"count": 1}'), format)).toEqual(answered('{"count": 1}'));
    expect(await replyTo(forcing(one), format)).toEqual(called(one));
    expect(await replyTo(answering("yes"), { grammar: { gbnf: 'root ::= "yes"', stop: [] } })).toEqual(answered("yes"));
    await expect(replyTo(answering("{}"), format)).rejects.toThrow(/forbidden/);
  });

  it("follows a format at once when thinking is off", async () => {
    const request = { format: { shape }, chat: { thinking: false } };
    const reply = await replyTo(family.forcedAnswer('{"count": 1}') + family.end, request);
    expect(reply).toEqual({ ...answered('{"count": 1}'), reasoning: "" });
  });

  it("streams a call's arguments as they are written", async () => {
    const long = [["save", { text: "One two three four five six.\n".repeat(4), count: 1 }]];
    const script = free(`${family.preamble("On it.")}${family.calls([...long, ...several.slice(1)])}${family.last}`);
    const { reply, deltas } = await turn(script, { chat, streamsCalls: true });
    expect(reply).toEqual(called([...long, ...several.slice(1)], "On it."));
    expect(Math.max(...deltas[0].map(({ length }) => length))).toBeLessThan(20);
    expect(await replyTo(free(family.calls(one) + family.last), { streamsCalls: true })).toEqual(called(one));

    const maxTokens = (await tokenizer.encode(script.slice(0, script.lastIndexOf("four")), false)).length;
    const cutOff = await replyTo(script, { streamsCalls: true, maxTokens });
    expect(cutOff).toEqual({
      ...called([["save", expect.stringMatching(/"One two.*thr/)]], "On it."),
      reason: "length",
    });
  });

  it("says that a streamed call is cut off when its model, or a stop string, ends the reply inside it", async () => {
    const script = free(family.calls([["save", { text: "One two", count: 1 }]]) + family.last);
    const cutOff = { calls: [["save", expect.any(String)]], reason: "length" };
    expect(await replyTo(script, { streamsCalls: true, stop: ["two"] })).toMatchObject(cutOff);
    expect(await replyTo(script.replace("two", family.last), { streamsCalls: true })).toMatchObject(cutOff);
  });

  const withStrict = (parameters) => ({
    chat: { ...chat, tools: [{ type: "function", function: { ...save, parameters, strict: true } }, tools[1]] },
    streamsCalls: true,
  });

  it("holds a strict tool's call to its schema from its opening, in the family's own syntax", async () => {
    const request = withStrict(save.parameters);
    const { reply, deltas } = await turn(
      free(family.preamble("On it.") + family.calls(several) + family.last),
      request,
    );
    expect(reply).toEqual(called(several, "On it."));
    expect(deltas[0].length).toBeGreaterThan(10);
    for (const wrong of [{ code: "a" }, { count: "many" }, { count: 1, other: 2 }])
      await expect(replyTo(free(family.calls([["save", wrong]]) + family.last), request)).rejects.toThrow(/forbidden/);
  });

  it("has a strict tool's wrong call written again, where a grammar might lead it to a dead end", async () => {
    const request = withStrict({ properties: { flags: { type: "array", contains: { const: 2 } } } });
    const [wrong, right] = [1, 2].map((flag) => [["save", { flags: [flag] }]]);
    expect(await replyTo([free(family.calls(wrong) + family.last), forcing(right)], request)).toEqual(called(right));
    expect(await replyTo(free(family.calls(right) + family.last), request)).toEqual(called(right));
  });

  it("continues a message", async () => {
    const messages = [
      { role: "user", content: "Hi" },
      { role: "assistant", content: "It is" },
    ];
    const { reply, prompt } = await turn(` dry.${family.end}`, { chat: { messages, continueLast: true } });
    expect([prompt.slice(-5), reply]).toEqual(["It is", { ...answered(" dry."), reasoning: "" }]);
  });
});

describe("gpt-oss", () => {
  const { turn, tokenizer } = modelOf("gpt-oss");
  const replyTo = async (script, request) => (await turn(script, { chat: { tools }, ...request })).reply;

  it.each([
    " to=functions.save<|channel|>commentary json<|message|>",
    " to=functions.save<|channel|>analysis<|message|>",
    "<|channel|>commentary to=functions.save<|message|>",
    "<|channel|>commentary to=functions.save<|constrain|>json<|message|>",
    "<|channel|>analysis to=functions.save code<|message|>",
    "<|channel|>analysis<|message|><|end|><|start|>assistant to=functions.save<|channel|>commentary <|constrain|>json<|message|>",
  ])("reads the header %s", async (header) => {
    const reply = await replyTo(`${header}{"count": 1}<|call|>`);
    expect(reply).toEqual({ reasoning: "", content: "", calls: [["save", { count: 1 }]], reason: "tool_calls" });
  });

  it("keeps the markers that ordinary tokens spell, in a thought, an answer and a format", async () => {
    const quoted = "a<|end|><|start|>assistant<|channel|>final<|message|>b";
    const spelled = tokenizer.shield(quoted);
    const final = "<|end|><|start|>assistant<|channel|>final<|message|>";
    const script = `<|channel|>analysis<|message|>${spelled}${final}${spelled}<|return|>`;
    expect(await replyTo(script)).toMatchObject({ reasoning: quoted, content: quoted });
    const formatted = await replyTo(`${spelled}${final}{"count": "${spelled}"}<|return|>`, { format: { shape } });
    expect(formatted).toMatchObject({ reasoning: quoted, content: `{"count": "${quoted}"}` });
  });

  it("cannot leave a thought for an answer that the format does not hold", async () => {
    await expect(replyTo("Hm<|channel|>final", { format: { shape } })).rejects.toThrow("forbidden: <|channel|>");
  });

  it.each([
    [undefined, "medium"],
    ["none", "low"],
    ["minimal", "low"],
    ["high", "high"],
    ["max", "high"],
  ])("is told that an effort of %s is %s", async (effort, level) => {
    expect((await turn("<|return|>", { chat: { effort } })).prompt).toContain(`\nReasoning: ${level}\n`);
  });
});

it.each(["qwen3.5", "kimi-k2-thinking", "glm-4.7", "minimax-m2", "deepseek-v3.2", "gemma-4"])(
  "%s may call a tool without closing its thought",
  async (name) => {
    const { calls, last } = REPLY_FAMILIES[name];
    const opening = name === "gemma-4" ? "<|channel>thought\n" : "<think>";
    const { reply } = await modelOf(name).turn(`${opening}Hm\n${calls([["get-time", {}]])}${last}`, { chat });
    expect(reply).toEqual({ reasoning: "Hm", content: "", calls: [["get-time", {}]], reason: "tool_calls" });
  },
);

it("reads Gemma 4's thought between two calls, and its call with no opening marker", async () => {
  const { calls, last } = REPLY_FAMILIES["gemma-4"];
  const call = calls([["get-time", {}]]);
  const script = `<channel|>${call.replace("<|tool_call>", "")}<|channel>thought\nHm<channel|>${call}${last}`;
  const { reply } = await modelOf("gemma-4").turn(script, { chat });
  expect(reply).toEqual({ reasoning: "Hm", content: "", calls: Array(2).fill(["get-time", {}]), reason: "tool_calls" });
});

it("gives the generic format to a distil, which has R1's template but not its tokens", async () => {
  const { special, markup } = REPLY_FAMILIES["deepseek-r1"];
  const promptWith = async (added) =>
    (await scriptedTurns(textModelWith("deepseek-r1", special, added))(special[0], { chat })).prompt;
  expect(await promptWith([])).toContain('<tool_call>[{"name": "tool_name"');
  expect(await promptWith(markup)).toContain("<｜tool▁call▁begin｜>function<｜tool▁sep｜>tool_name\n```json");
});
