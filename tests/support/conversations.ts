// Conversations of every shape that OpenAI accepts, in which each text is unique.
import fc from "fast-check";

const tool = (name, rest) => ({ type: "function", function: { name, ...rest } });

/** As Pydantic, zod and MCP servers write them, with whatever they may leave out. */
export const TOOLS = [
  tool("weather", {
    description: "The forecast",
    parameters: {
      type: "object",
      properties: { city: { type: "string", description: "Its name" } },
      required: ["city"],
    },
  }),
  tool("search_notes", {
    description: "Finds notes",
    strict: true,
    parameters: {
      type: "object",
      properties: {
        anything: {},
        limit: { anyOf: [{ type: "integer" }, { type: "null" }], default: null },
        tags: { type: "array", items: { type: "string" } },
        folder: { type: ["string", "null"] },
        filter: { type: "object", additionalProperties: false },
        author: { $ref: "#/$defs/Person" },
      },
      $defs: { Person: { type: "object", properties: { name: { type: "string" } } } },
    },
  }),
  tool("current_time"),
];

const text = fc.constantFrom("text", "text", "text", "", " ");
const plain = fc.record({ role: fc.constantFrom("user", "user", "assistant", "system", "developer"), content: text });
const round = fc.record({
  content: text,
  reasoning: fc.constantFrom(undefined, "Hmm."),
  calls: fc.array(fc.record({ kind: fc.constantFrom("object", "object", "empty", "broken"), result: text }), {
    minLength: 1,
    maxLength: 3,
  }),
  reversed: fc.boolean(),
});

function messagesOf(steps) {
  let count = 0;
  const unique = (kind) => (kind === "text" ? `Größe${count++}.` : kind);
  const argumentsOf = (kind) =>
    ({ object: `{"city": "${unique("text")}"}`, empty: "{}", broken: `{city: ${unique("text")}` })[kind];
  return steps.flatMap(({ role, content, reasoning, calls, reversed }) => {
    if (role) return { role, content: unique(content) };
    const made = calls.map(({ kind }) => ({ id: `call_${count++}`, name: "weather", arguments: argumentsOf(kind) }));
    const results = calls.map(({ result }, index) => ({
      role: "tool",
      content: unique(result),
      callId: made[index].id,
    }));
    const turn = { role: "assistant", content: unique(content), reasoning, calls: made };
    return [turn, ...(reversed ? results.reverse() : results)];
  });
}

export const conversations = fc
  .record({
    messages: fc
      .array(fc.oneof({ arbitrary: plain, weight: 3 }, round), { minLength: 1, maxLength: 7 })
      .map(messagesOf),
    tools: fc.subarray(TOOLS),
    thinking: fc.constantFrom(undefined, true, false),
    continueLast: fc.boolean(),
  })
  .map((chat) => ({ ...chat, continueLast: chat.continueLast && chat.messages.at(-1).role === "assistant" }));

/** What a prompt must show. */
export function textsOf({ messages }) {
  const written = messages.flatMap(({ content, calls = [] }) => [content, ...calls.map((call) => call.arguments)]);
  return written.join(" ").match(/Größe\d+\./g) ?? [];
}
