// Splits an assistant's reply into reasoning, text and tool calls.
import type { Tokenizer } from "../../shared/text/tokenizer.js";
import type { Tool } from "./chat.js";
import type { Beginning } from "./reasoning/format.js";
import { ReasoningParser, type Split } from "./reasoning/parser.js";
import type { Finish, ReplyEvent, Spelled } from "./reply.js";
import { withoutSpellingMarks } from "./spelled-markers.js";
import type { Formats } from "./template/messages.js";
import type { CallEvent, CallWatcher } from "./tools/call-stream.js";
import { type Piece, ToolParser } from "./tools/parser.js";

/** `token` marks each generated token, and has its log-probability when that was asked for. */
export type TurnEvent =
  | { readonly type: "token"; readonly token?: Spelled }
  | { readonly type: "reasoning" | "content"; readonly text: string }
  | CallEvent
  | Finish;

export interface TurnOptions {
  /** The tools that the model was offered. */
  readonly tools: readonly Tool[];
  /** Where the prompt leaves off. */
  readonly place: Beginning["place"];
  /** The reply follows a grammar. */
  readonly constrained: boolean;
  readonly parallelCalls: boolean;
  readonly streamsCalls?: boolean;
  /** Under a grammar of calls or an answer: the content is calls if it starts with one of these, and otherwise all text. */
  readonly callOpenings?: readonly string[];
}

export interface TurnParser {
  /** The ids, by spelling, of the special tokens that must be spelled out for `parse` to see them. */
  readonly markers: Readonly<Record<string, number>>;
  /** Those of them that are markers only as tokens, and text when ordinary tokens spell them. */
  readonly exactMarkers: readonly string[];
  parse(events: AsyncIterable<ReplyEvent>): AsyncIterable<TurnEvent>;
  /** Reads one reply only to tell `watcher` of its calls. The function takes each token's text. */
  watch(watcher: CallWatcher): (text: string) => void;
}

interface Parsers {
  readonly reasoning?: ReasoningParser;
  readonly tools?: ToolParser;
}

export function turnParser(
  { toolFormat, reasoningFormat }: Formats,
  tokenizer: Tokenizer,
  { tools, place, constrained, parallelCalls, streamsCalls: streams, callOpenings: openings }: TurnOptions,
): TurnParser {
  const readsCalls = tools.length > 0 || reasoningFormat?.holdsCalls;
  const specials = [...(reasoningFormat?.markers ?? []), ...(readsCalls ? toolFormat.markers : [])]
    .map((marker) => [marker, tokenizer.idOf(marker) ?? -1] as const)
    .filter(([, id]) => tokenizer.isSpecial(id));
  const markers = Object.fromEntries(specials);
  const exactMarkers = toolFormat.tokensOnly ? Object.keys(markers) : [];
  // A grammar begins only at the thought's own end.
  const callStart = readsCalls && !constrained ? toolFormat.startInThought : undefined;
  const newParsers = (watcher?: CallWatcher): Parsers => ({
    reasoning: reasoningFormat && new ReasoningParser(reasoningFormat, { place, constrained, callStart }),
    tools: readsCalls ? new ToolParser(toolFormat, tools, { openings, streams, watcher }) : undefined,
  });
  return {
    markers,
    exactMarkers,
    parse(events) {
      const parsed = parseTurn(events, newParsers(), parallelCalls ? Infinity : 1);
      return exactMarkers.length > 0 ? unmarked(parsed) : parsed;
    },
    watch(watcher) {
      const parsers = newParsers(watcher);
      return (text) => void parsers.tools?.push(parsers.reasoning?.push(text).content ?? text);
    },
  };
}

async function* unmarked(events: AsyncIterable<TurnEvent>): AsyncGenerator<TurnEvent> {
  for await (const event of events) {
    if (event.type === "call") yield { ...event, arguments: withoutSpellingMarks(event.arguments) };
    else yield "text" in event ? { ...event, text: withoutSpellingMarks(event.text) } : event;
  }
}

async function* parseTurn(
  events: AsyncIterable<ReplyEvent>,
  { reasoning, tools }: Parsers,
  maxCalls: number,
): AsyncGenerator<TurnEvent> {
  let calls = 0;
  let reasoningTokens = 0;
  function* emit({ reasoning: thought, content }: Split, last: boolean): Generator<TurnEvent> {
    if (thought) yield { type: "reasoning", text: thought };
    const pieces: Piece[] = tools ? [...tools.push(content), ...(last ? tools.flush() : [])] : [content];
    for (const piece of pieces) {
      if (typeof piece !== "string") {
        if (piece.type === "call_start") calls++;
        if (calls <= maxCalls) yield piece;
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
