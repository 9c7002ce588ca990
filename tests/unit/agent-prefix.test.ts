// An agent's turn must begin with the prompt of the turn before, on the published templates, or the cache is of no use.
import { expect, it } from "vitest";
import { conversationOf } from "../../gateway/http/messages/conversation.js";
import { Prompts } from "../../gateway/text/prompts.js";
import { REPLY_FAMILIES } from "../support/reply-families.js";
import { textModelWith } from "../support/scripted-turns.js";

const tools = [
  {
    type: "function",
    function: { name: "read", description: "Reads", parameters: { type: "object", properties: {} } },
  },
];
const text = (words) => ({ type: "text", text: words });

/** As Claude Code sends it: the third result has a reminder beside it, and a system message follows the fourth. */
function loopOf(steps) {
  const turns = Array.from({ length: steps }, (_, step) => {
    const result = { type: "tool_result", tool_use_id: `${step}`, content: [text(`Result ${step}. `.repeat(50))] };
    const call = { type: "tool_use", id: `${step}`, name: "read", input: {} };
    return [
      { role: "assistant", content: [{ type: "thinking", thinking: `Thought ${step}` }, call] },
      { role: "user", content: [result, ...(step === 2 ? [text("<system-reminder>One</system-reminder>")] : [])] },
      ...(step === 3 ? [{ role: "system", content: [text("Another")] }] : []),
    ];
  });
  return conversationOf({ messages: [{ role: "user", content: [text("Go")] }, ...turns.flat()] }).messages;
}

it.each(["qwen3.5", "gpt-oss", "gemma-4", "glm-4.7", "minimax-m2"])("%s keeps a tool loop's prompt", (name) => {
  const { special, markup } = REPLY_FAMILIES[name];
  const { template } = new Prompts(textModelWith(name, [...special, ...markup], []), undefined);
  for (const thinking of [true, false]) {
    const prompts = [1, 2, 3, 4, 5].map(
      (steps) => template.prompt({ messages: loopOf(steps), tools, thinking }, false).text,
    );
    // The end of a prompt opens the reply, and may differ from how the reply is written later.
    for (const [turn, prompt] of prompts.slice(1).entries())
      expect(prompt.slice(0, prompts[turn].length - 60)).toBe(prompts[turn].slice(0, -60));
    expect(prompts.at(-1)).toMatch(/One.*Another/s);
  }
});
