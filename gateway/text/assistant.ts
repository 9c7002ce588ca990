// An assistant's turn: a chat in; reasoning, text and tool calls out. Chat completions and Responses both come here.
import { invalid } from "../../shared/errors.js";
import { quote } from "../../shared/format.js";
import type { Engine } from "../engine/engine.js";
import type { Chat } from "./chat-template.js";
import { constrain } from "./grammar/constraint.js";
import type { GrammarSpec } from "./grammar/grammar-worker.js";
import type { Grammars, GrammarThread } from "./grammar/grammars.js";
import { type Shape, shapeOf } from "./grammar/schema.js";
import type { Prompts } from "./prompts.js";
import { type ReplySettings, startReplies } from "./reply.js";
import type { TextModel } from "./text-model.js";
import { callGrammar } from "./tools/formats.js";
import { type TurnEvent, turnParser } from "./turn-parser.js";

export type ToolChoice = "none" | "auto" | "required" | { readonly name: string };

export interface TurnRequest extends ReplySettings {
  readonly chat: Chat;
  readonly toolChoice: ToolChoice;
  readonly parallelCalls: boolean;
  /** What the text must be, and the request field that said so. */
  readonly format?: { readonly shape: Shape; readonly param: string };
}

export interface Speaker {
  readonly engine: Engine;
  readonly text: TextModel;
  readonly prompts: Prompts;
  readonly grammars: Grammars;
}

interface Rules {
  readonly spec: GrammarSpec;
  readonly param: string;
  /** The tool of each of the grammar's choices; absent for a response format. */
  readonly names?: readonly string[];
}

function rulesFor({ chat, toolChoice, parallelCalls, format }: TurnRequest, prompts: Prompts): Rules | undefined {
  if (toolChoice === "none" || toolChoice === "auto") {
    return (
      format && {
        param: format.param,
        spec: { choices: [{ before: "", shape: format.shape, after: "" }] },
      }
    );
  }
  const named = typeof toolChoice === "object" ? toolChoice.name : undefined;
  const tools = (chat.tools ?? []).map((tool) => tool.function).filter(({ name }) => name === (named ?? name));
  if (tools.length === 0) {
    throw invalid(`'tool_choice' needs ${named ? `a tool named ${quote(named)}` : "at least one tool"} in 'tools'.`, {
      param: "tool_choice",
      code: "invalid_value",
    });
  }
  const shaped = tools.map(({ name, parameters = { additionalProperties: false }, strict = false }) => ({
    name,
    shape: shapeOf({ ...parameters, type: "object" }, strict, "tools"),
  }));
  const spec = callGrammar(prompts.template.toolFormat, shaped, parallelCalls && named === undefined);
  return { spec, param: "tools", names: tools.map(({ name }) => name) };
}

/** Admits the turn or throws. Everything is freed when `signal` aborts, which the caller must see to. */
export async function startTurn(
  { engine, text, prompts, grammars }: Speaker,
  request: TurnRequest,
  signal: AbortSignal,
): Promise<{ promptTokens: number; replies: AsyncIterable<TurnEvent>[] }> {
  const rules = rulesFor(request, prompts);
  if (rules && request.chat.continueLast)
    throw invalid("A message cannot be continued under a schema or a forced tool.", { param: rules.param });
  if (rules && text.endTokens.length === 0)
    throw invalid("This model has no end token, so it cannot follow a schema.", { param: rules.param });
  const tools = request.toolChoice === "none" || (rules && !rules.names) ? [] : (request.chat.tools ?? []);
  const replyTokens = Number.isFinite(request.maxTokens) ? request.maxTokens : 1;
  const { ids, thinking } = await prompts.chat({ ...request.chat, tools }, replyTokens, rules !== undefined);

  const thread = rules && (await grammars.compile(rules.spec, rules.param, signal));
  const constraints =
    thread &&
    (await Promise.all(Array.from({ length: request.choices }, () => constrain(thread, text, thinking, signal))));
  const { markers, parse } = turnParser(prompts.template, {
    tools,
    thinking,
    continueLast: request.chat.continueLast,
    parallelCalls: request.parallelCalls,
  });
  // Under a grammar only the grammar ends a reply, or a reply that finished might not be valid.
  const ending = rules && { stop: [], minTokens: 0, ignoreEos: false };
  const replies = startReplies(
    engine,
    text,
    { ...request, ...ending, prompts: [ids], startsText: !request.chat.continueLast, constraints, markers },
    signal,
  );

  return {
    promptTokens: ids.length,
    replies: replies.map((events) => {
      const parsed = parse(events);
      return rules && thread ? validated(parsed, thread, rules) : parsed;
    }),
  };
}

/** The grammar covers most of a schema; this covers the rest, so that a reply which finishes is valid. */
async function* validated(
  events: AsyncIterable<TurnEvent>,
  thread: GrammarThread,
  { names }: Rules,
): AsyncGenerator<TurnEvent> {
  async function check(choice: number, json: string): Promise<void> {
    const problem = await thread
      .call("check", choice, json)
      .catch((error) => `it could not be checked: ${error.message}`);
    if (problem === undefined) return;
    const message = `The model's reply does not satisfy the schema: ${problem}. Set strict to true to learn which keywords cannot be enforced.`;
    throw invalid(message, { code: "schema_not_satisfied" });
  }
  let content = "";
  for await (const event of events) {
    if (event.type === "content") content += event.text;
    if (event.type === "call" && names) await check(names.indexOf(event.name), event.arguments);
    if (event.type === "finish" && event.reason === "stop") await check(0, content);
    yield event;
  }
}
