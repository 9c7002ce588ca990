// Splits an assistant's reply into reasoning, text and tool calls.
import type { Call, Tool } from "./chat.js";
import type { ChatTemplate } from "./chat-template.js";
import { ReasoningParser, type Split, THINK_END, THINK_START } from "./reasoning.js";
import type { Finish, ReplyEvent, Spelled } from "./reply.js";
import { type Piece, ToolParser } from "./tools/parser.js";

/** `token` marks each generated token, and has its log-probability when that was asked for. */
export type TurnEvent =
  | { readonly type: "token"; readonly token?: Spelled }
  | { readonly type: "reasoning" | "content"; readonly text: string }
  | ({ readonly type: "call" } & Call)
  | Finish;

export interface TurnOptions {
  /** The tools that the model was offered. */
  readonly tools: readonly Tool[];
  /** The prompt ends inside a think block. */
  readonly thinking: boolean;
  readonly continueLast: boolean;
  readonly parallelCalls: boolean;
  /** Under a grammar of calls or an answer: the content is calls if it starts with one of these, and otherwise all text. */
  readonly callOpenings?: readonly string[];
}

export interface TurnParser {
  /** Special tokens that must be spelled out for `parse` to see them. */
  readonly markers: readonly string[];
  parse(events: AsyncIterable<ReplyEvent>): AsyncIterable<TurnEvent>;
}

export function turnParser(
  { toolFormat, reasons }: ChatTemplate,
  { tools, thinking, continueLast, parallelCalls, callOpenings }: TurnOptions,
): TurnParser {
  return {
    markers: [...(reasons ? [THINK_START, THINK_END] : []), ...(tools.length > 0 ? toolFormat.markers : [])],
    parse(events) {
      const parsers = {
        reasoning: thinking || (reasons && !continueLast) ? new ReasoningParser(thinking) : undefined,
        tools: tools.length > 0 ? new ToolParser(toolFormat, tools, callOpenings) : undefined,
      };
      return parseTurn(events, parsers, parallelCalls ? Infinity : 1);
    },
  };
}

async function* parseTurn(
  events: AsyncIterable<ReplyEvent>,
  { reasoning, tools }: { reasoning?: ReasoningParser; tools?: ToolParser },
  maxCalls: number,
): AsyncGenerator<TurnEvent> {
  let calls = 0;
  let reasoningTokens = 0;
  function* emit({ reasoning: thought, content }: Split, last: boolean): Generator<TurnEvent> {
    if (thought) yield { type: "reasoning", text: thought };
    const pieces: Piece[] = tools ? [...tools.push(content), ...(last ? tools.flush() : [])] : [content];
    for (const piece of pieces) {
      if (typeof piece !== "string") {
        if (calls++ < maxCalls) yield { type: "call", ...piece };
      } else if (piece) yield { type: "content", text: piece };
    }
  }
  for await (const event of events) {
    if (event.type === "text") {
      const wasThinking = reasoning?.thinking;
      const split = reasoning?.push(event.text) ?? { reasoning: "", content: event.text };
      const thought = wasThinking || reasoning?.thinking;
      reasoningTokens += Number(thought ?? false);
      yield { type: "token", token: thought || event.token?.ends ? undefined : event.token };
      yield* emit(split, false);
    } else if (event.type === "finish") {
      yield* emit(reasoning?.flush() ?? { reasoning: "", content: "" }, true);
      yield { ...event, reasoningTokens, reason: calls > 0 && event.reason === "stop" ? "tool_calls" : event.reason };
    }
  }
}
