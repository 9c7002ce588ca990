// An assistant's turn: a chat in; reasoning, text and tool calls out. Chat completions and Responses both come here.
import { invalid, RingletError } from "../../shared/errors.js";
import { ownTurn } from "../../shared/event-loop.js";
import { quote } from "../../shared/format.js";
import type { Engine } from "../engine/engine.js";
import type { Chat, ChatMessage, Tool } from "./chat-template.js";
import type { GrammarSpec } from "./grammar/compile.js";
import { checkEndTokens, constrained, type Gbnf } from "./grammar/constraint.js";
import type { Grammars } from "./grammar/grammars.js";
import type { Shape } from "./grammar/schema.js";
import type { Prompts } from "./prompts.js";
import { type ReplyEvent, type ReplyRequest, type ReplySettings, startReplies } from "./reply.js";
import type { TextModel } from "./text-model.js";
import { callGrammar, type ToolFormat } from "./tools/formats.js";
import { type TurnEvent, turnParser } from "./turn-parser.js";

const MAX_TRIES = 4;
/** A greedy reply would only come to the same dead end again. */
const MIN_RETRY_TEMPERATURE = 1;

export type ToolChoice = "none" | "auto" | "required" | { readonly name: string };

/** What the text must be. */
export interface Format {
  readonly shape: Shape;
  /** What the model is told of it besides its schema. Absent: it is told nothing, since any object will do. */
  readonly about?: { readonly name?: string; readonly description?: string };
}

export interface TurnRequest extends ReplySettings {
  readonly chat: Chat;
  readonly toolChoice: ToolChoice;
  readonly parallelCalls: boolean;
  readonly format?: Format;
  readonly grammar?: Gbnf;
}

export interface Speaker {
  readonly engine: Engine;
  readonly text: TextModel;
  readonly prompts: Prompts;
  readonly grammars: Grammars;
}

/** What a reply may be. With none of `calls`, `format` and `gbnf`, it is free. */
interface Allowed {
  readonly calls?: GrammarSpec;
  readonly format?: Format;
  readonly gbnf?: string;
  /** The request field that asked for it. */
  readonly param?: string;
}

function allowedBy(request: TurnRequest, tools: readonly Tool[], toolFormat: ToolFormat): Allowed {
  const { toolChoice, parallelCalls, format, grammar } = request;
  const forced = toolChoice !== "none" && toolChoice !== "auto";
  if (grammar && (format || forced)) {
    const message = "'grammar' cannot be used with a response format or a forced tool. Send only one of them.";
    throw invalid(message, { param: "grammar", code: "invalid_value" });
  }
  if (!forced && !format && !grammar) return {};
  const named = typeof toolChoice === "object" ? toolChoice.name : undefined;
  const callable = tools.map((tool) => tool.function).filter(({ name }) => name === (named ?? name));
  if (forced && callable.length === 0) {
    throw invalid(`'tool_choice' needs ${named ? `a tool named ${quote(named)}` : "at least one tool"} in 'tools'.`, {
      param: "tool_choice",
      code: "invalid_value",
    });
  }
  const shaped = callable.map(({ name, parameters = { additionalProperties: false } }) => ({
    name,
    shape: { schema: { ...parameters, type: "object" }, param: "tools", owner: `tool '${name}'` },
  }));
  const calls = shaped.length > 0 ? callGrammar(toolFormat, shaped, parallelCalls && named === undefined) : undefined;
  if (forced) return { calls, param: "tools" };
  return { calls, format, gbnf: grammar?.gbnf, param: format?.shape.param ?? "grammar" };
}

/** A grammar can make a reply valid, but only a model that has read the schema's descriptions can make it right. */
function showingFormat(messages: readonly ChatMessage[], { format, calls }: Allowed): readonly ChatMessage[] {
  if (!format?.about) return messages;
  const { name, description } = format.about;
  const lines = [
    `${calls ? "When you are not calling a function, reply" : "Reply"} only with JSON that satisfies this schema:`,
    JSON.stringify({ ...format.shape.schema, $schema: undefined }),
    ...(name ? [`The format's name: ${name}`] : []),
    ...(description ? [`Its purpose: ${description}`] : []),
  ];
  const [first, ...rest] = messages;
  if (first?.role !== "system" && first?.role !== "developer")
    return [{ role: "system", content: lines.join("\n") }, ...messages];
  return [{ ...first, content: `${first.content}\n\n${lines.join("\n")}` }, ...rest];
}

/** Holds a reply back until it is whole, so that one which comes to a dead end can be begun again. */
async function* retried(
  first: AsyncIterable<ReplyEvent>,
  again: (tries: number) => AsyncIterable<ReplyEvent>,
): AsyncGenerator<ReplyEvent> {
  for (let tries = 0; ; tries++) {
    const held: ReplyEvent[] = [];
    try {
      for await (const event of tries === 0 ? first : again(tries)) held.push(event);
    } catch (error) {
      if (error instanceof RingletError && error.code === "schema_not_satisfied" && tries + 1 < MAX_TRIES) continue;
      throw error;
    }
    return yield* held;
  }
}

/** `serial` differs for each try of each choice. */
function retryOf(request: ReplyRequest, serial: number): ReplyRequest {
  const { seed, sampling } = request;
  return {
    ...request,
    choices: 1,
    seed: seed === undefined ? undefined : (seed % 2 ** 32) + serial,
    sampling: { ...sampling, temperature: Math.max(sampling.temperature, MIN_RETRY_TEMPERATURE) },
    // The first try has paid for its memory.
    allowance: { take() {} },
  };
}

/** Admits the turn or throws. Everything is freed when `signal` aborts, which the caller must see to. */
export async function startTurn(
  { engine, text, prompts, grammars }: Speaker,
  request: TurnRequest,
  signal: AbortSignal,
): Promise<{ promptTokens: number; replies: AsyncIterable<TurnEvent>[] }> {
  const { chat, choices, parallelCalls } = request;
  const { tokenizer, chatEndTokens: endTokens } = text;
  const tools = request.toolChoice === "none" ? [] : (chat.tools ?? []);
  const allowed = allowedBy(request, tools, prompts.template.toolFormat);
  const { calls, format, gbnf, param } = allowed;
  if (param && chat.continueLast)
    throw invalid("A message cannot be continued under a schema, a grammar or a forced tool.", { param });
  if (param) checkEndTokens(endTokens, param);
  if (format) await ownTurn();
  const shown = { ...chat, tools, messages: showingFormat(chat.messages, allowed) };
  const { ids, thinking } = await prompts.chat(shown, request.maxTokens, param !== undefined, signal);

  const callOpenings = param === "tools" ? undefined : calls?.choices.map(({ before }) => before);
  const { continueLast } = chat;
  const { markers, parse } = turnParser(prompts.template, {
    tools,
    thinking,
    continueLast,
    parallelCalls,
    callOpenings,
  });
  const replies: ReplyRequest = {
    ...request,
    prompts: [ids],
    startsText: !continueLast,
    stop: [...request.stop, ...text.chatStops],
    extraEndTokens: endTokens,
    markers,
  };
  if (!param) return { promptTokens: ids.length, replies: startReplies(engine, text, replies, signal).map(parse) };

  const specials = markers.map((marker) => [marker, tokenizer.idOf(marker) ?? -1] as const);
  const rules = {
    calls,
    answer: format?.shape,
    gbnf,
    markers: Object.fromEntries(specials.filter(([, id]) => tokenizer.isSpecial(id))),
    dropsFirstSpace: tokenizer.prefixesSpace && !thinking,
    endTokens,
  };
  const grammar = await grammars.open(rules, param, signal);
  const start = (asked: ReplyRequest): AsyncIterable<ReplyEvent>[] => {
    const ruled = { ...constrained(grammar, text, asked.choices, thinking), stop: request.grammar?.stop ?? [] };
    return startReplies(engine, text, { ...asked, ...ruled }, signal);
  };
  return {
    promptTokens: ids.length,
    replies: start(replies).map((events, choice) =>
      parse(grammar.risk ? retried(events, (tries) => start(retryOf(replies, tries * choices + choice))[0]) : events),
    ),
  };
}
