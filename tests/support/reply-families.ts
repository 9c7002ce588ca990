// How each family's model writes a reply, by the name of its published template.
//
// `special` are tokens that frame a turn, starting with the end of text. `markup` are the format's other tokens.
// `thought` follows the prompt of a request that asks for thinking, and `forcedThought` that of a constrained one.
// `calls` writes a list of [name, arguments], and `last` is the token that follows them.
const json = JSON.stringify;
const bare = (value) => (typeof value === "string" ? value : json(value));
const each = (items, write, separator = "") => items.map(write).join(separator);
const members = (args, write) => each(Object.entries(args), write);

const THINK = ["<think>", "</think>"];
const opened = { thought: (text) => `${text}\n</think>\n\n`, forcedThought: (text) => `${text}</think>` };
const unopened = { ...opened, thought: (text) => `<think>\n${text}\n</think>\n` };
const hermes = (calls) =>
  each(calls, ([name, args]) => `<tool_call>\n{"name": "${name}", "arguments": ${json(args)}}\n</tool_call>`, "\n");

function gemmaValue(value) {
  if (typeof value === "string") return `<|"|>${value}<|"|>`;
  if (Array.isArray(value)) return `[${value.map(gemmaValue)}]`;
  if (value === null || typeof value !== "object") return json(value);
  return `{${Object.entries(value).map(([key, item]) => `${key}:${gemmaValue(item)}`)}}`;
}

const glm = (gap) => ({
  special: ["<|endoftext|>", "<|user|>", "<|assistant|>", "<|observation|>"],
  markup: [...THINK, "<tool_call>", "</tool_call>", "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"],
  end: "<|user|>",
  last: "<|observation|>",
  calls: (calls) =>
    each(calls, ([name, args]) => {
      const pair = ([key, value]) => `<arg_key>${key}</arg_key>${gap}<arg_value>${bare(value)}</arg_value>${gap}`;
      return `${gap}<tool_call>${name}${gap}${members(args, pair)}</tool_call>`;
    }),
  forced: (calls) => each(calls, ([name, args]) => `<tool_call>${name}\n${json(args)}\n</tool_call>`, "\n"),
});

const DEEPSEEK_TURNS = ["<｜end▁of▁sentence｜>", "<｜User｜>", "<｜Assistant｜>"];
const deepseek = (write, separator) => ({
  special: DEEPSEEK_TURNS,
  markup: [
    ...THINK,
    ...["calls▁begin", "calls▁end", "call▁begin", "call▁end", "sep"].map((name) => `<｜tool▁${name}｜>`),
  ],
  calls: (calls) => {
    const call = ([name, args]) => `<｜tool▁call▁begin｜>${write(name, json(args))}<｜tool▁call▁end｜>`;
    return `<｜tool▁calls▁begin｜>${each(calls, call, separator)}<｜tool▁calls▁end｜>`;
  },
});
const deepseekV3 = deepseek((name, args) => `function<｜tool▁sep｜>${name}\n\`\`\`json\n${args}\n\`\`\``, "\n");

const invoking = (section, prefix, inside) => (calls) => {
  const call = ([name, args]) => `<${prefix}invoke name="${name}">\n${inside(args)}</${prefix}invoke>\n`;
  return `<${section}>\n${each(calls, call)}</${section}>`;
};

const kimiCalls = (numberOf) => (calls) => {
  const call = ([name, args], index) =>
    `<|tool_call_begin|>functions.${name}:${numberOf(index)}<|tool_call_argument_begin|>${json(args)}<|tool_call_end|>`;
  return `<|tool_calls_section_begin|>${each(calls, call)}<|tool_calls_section_end|>`;
};
const kimi = {
  special: ["[EOS]", "<|im_end|>", "<|im_user|>", "<|im_assistant|>", "<|im_system|>", "<|im_middle|>"],
  markup: [
    ...THINK,
    ...["s_section_begin", "s_section_end", "_begin", "_argument_begin", "_end"].map((name) => `<|tool_call${name}|>`),
  ],
  end: "<|im_end|>",
  calls: kimiCalls((index) => index),
  forced: kimiCalls(() => 0),
};

const GRANITE_TURNS = ["<|end_of_text|>", "<|start_of_role|>", "<|end_of_role|>"];
const granite3 = {
  special: GRANITE_TURNS,
  markup: ["<|tool_call|>"],
  calls: (calls) =>
    `<|tool_call|>[${each(calls, ([name, args]) => `{"name": "${name}", "arguments": ${json(args)}}`, ", ")}]`,
};

const chatMl = {
  special: ["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
  markup: [...THINK, "<tool_call>", "</tool_call>"],
  end: "<|im_end|>",
};
const qwenCalls = (inside) => (calls) =>
  each(calls, ([name, args]) => `<tool_call>\n<function=${name}>\n${inside(args)}</function>\n</tool_call>`, "\n");

const harmony = (header, text) => `<|start|>assistant<|channel|>${header}<|message|>${text}`;

const WRITTEN = {
  "qwen3.5": {
    ...chatMl,
    ...opened,
    calls: qwenCalls((args) => members(args, ([key, value]) => `<parameter=${key}>\n${bare(value)}\n</parameter>\n`)),
    forced: qwenCalls((args) => `${json(args)}\n`),
  },
  "gpt-oss": {
    special: ["<|endoftext|>", "<|return|>", "<|call|>"],
    markup: ["<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"],
    end: "<|return|>",
    last: "<|call|>",
    oneCall: true,
    thought: (text) => `<|channel|>analysis<|message|>${text}<|end|>`,
    forcedThought: (text) => `${text}<|end|>`,
    answer: (text) => harmony("final", text),
    forcedAnswer: (text) => harmony("final", text),
    preamble: (text) => `${harmony("commentary", text)}<|end|>`,
    calls: ([[name, args]]) => harmony(`commentary to=functions.${name} <|constrain|>json`, json(args)),
  },
  "gemma-4": {
    special: ["<eos>", "<|turn>", "<turn|>", "<|tool_response>", "<tool_response|>"],
    markup: ["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", '<|"|>'],
    end: "<turn|>",
    last: "<|tool_response>",
    thought: (text) => `<|channel>thought\n${text}\n<channel|>`,
    forcedThought: (text) => `${text}\n<channel|>`,
    calls: (calls) => each(calls, ([name, args]) => `<|tool_call>call:${name}${gemmaValue(args)}<tool_call|>`),
    forced: (calls) => each(calls, ([name, args]) => `<|tool_call>call:${name}${json(args)}<tool_call|>`),
  },
  "glm-4.5": { ...glm("\n"), ...opened, thought: (text) => `\n<think>${text}</think>\n` },
  "glm-4.7": { ...glm(""), ...opened },
  "minimax-m2": {
    ...opened,
    special: ["[e~[", "]~b]", "]~!b["],
    markup: [...THINK, "<minimax:tool_call>", "</minimax:tool_call>"],
    calls: invoking("minimax:tool_call", "", (args) =>
      members(args, ([key, value]) => `<parameter name="${key}">${bare(value)}</parameter>\n`),
    ),
    forced: invoking("minimax:tool_call", "", (args) => `${json(args)}\n`),
  },
  "deepseek-v3": deepseekV3,
  "deepseek-r1": { ...deepseekV3, ...opened },
  "deepseek-v3.1": { ...deepseek((name, args) => `${name}<｜tool▁sep｜>${args}`, ""), ...opened },
  "deepseek-v3.2": {
    ...opened,
    special: DEEPSEEK_TURNS,
    markup: [...THINK, "｜DSML｜"],
    calls: invoking("｜DSML｜function_calls", "｜DSML｜", (args) =>
      members(
        args,
        ([key, value]) =>
          `<｜DSML｜parameter name="${key}" string="${typeof value === "string"}">${bare(value)}</｜DSML｜parameter>\n`,
      ),
    ),
    forced: invoking("｜DSML｜function_calls", "｜DSML｜", (args) => `${json(args)}\n`),
  },
  "kimi-k2": kimi,
  "kimi-k2-thinking": { ...kimi, ...unopened },
  "granite-3.0": granite3,
  "granite-3.3": { ...granite3, ...unopened, answer: (text) => `<response>${text}</response>` },
  "granite-4.0": { special: GRANITE_TURNS, markup: ["<tool_call>", "</tool_call>"], calls: hermes },
  smollm3: { ...chatMl, ...unopened, calls: hermes },
  mixtral: {
    special: ["</s>"],
    markup: [],
    calls: (calls) =>
      each(calls, ([name, args]) => `<tool_call>[{"name": "${name}", "arguments": ${json(args)}}]</tool_call>`, "\n"),
  },
};

const same = (text) => text;

export const REPLY_FAMILIES = Object.fromEntries(
  Object.entries(WRITTEN).map(([name, family]) => {
    const { end = family.special[0], last = end, forced = family.calls } = family;
    const plain = { thought: () => "", forcedThought: () => "", answer: same, forcedAnswer: same, preamble: same };
    return [name, { ...plain, ...family, end, last, forced, reasons: "thought" in family }];
  }),
);
