// An assistant's turn: a chat in; reasoning, text and tool calls out. Every dialect comes here.
import { invalid } from "../../shared/errors.js";
import { quote } from "../../shared/format.js";
import { encodeInTurn, type Picture } from "../pictures/picture-encoder.js";
import type { PictureSource } from "../pictures/sources.js";
import type { Call, Chat, ChatMessage, Tool } from "./chat.js";
import { ContextOverflow } from "./context-overflow.js";
import { type Format, promptShowing } from "./format-prompt.js";
import type { GrammarSpec } from "./grammar/compile.js";
import { checkEndTokens, constrained, type Gbnf, type Thought } from "./grammar/constraint.js";
import { PAID, retried, retryOf } from "./grammar/retry.js";
import { mediaSpansOf } from "./media.js";
import type { ChatPrompt } from "./prompts.js";
import { type ReplyEvent, type ReplyRequest, type ReplySettings, startReplies } from "./reply.js";
import { argumentsOf, type CallAgain, StrictCalls } from "./strict-calls.js";
import type { TextGenerator } from "./text-generator.js";
import { callGrammar, type ToolFormat } from "./tools/format.js";
import { jsonValueOf } from "./tools/json-calls.js";
import { type TurnEvent, turnParser } from "./turn-parser.js";

export type ToolChoice = "none" | "auto" | "required" | { readonly name: string };

export interface TurnRequest extends ReplySettings {
  readonly chat: Chat;
  /** What the chat's marks stand for. */
  readonly pictures: readonly PictureSource[];
  /** Tools that may be called but that the prompt does not list, because a search's result describes them. */
  readonly unlistedTools?: readonly Tool[];
  readonly toolChoice: ToolChoice;
  readonly parallelCalls: boolean;
  /** Calls are passed on while they are written. Otherwise they are held, and one that does not parse becomes text. */
  readonly streamsCalls?: boolean;
  readonly format?: Format;
  readonly grammar?: Gbnf;
}

/** A request whose pictures have been fetched. */
type OpenTurn = Omit<TurnRequest, "pictures"> & { readonly pictures: readonly Picture[] };

export interface StartedTurn {
  readonly promptTokens: number;
  readonly replies: AsyncIterable<TurnEvent>[];
}

/** What a reply may be. With none of `calls`, `format` and `gbnf`, it is free. */
interface Allowed {
  readonly calls?: GrammarSpec;
  readonly format?: Format;
  readonly gbnf?: string;
  /** The request field that asked for it. */
  readonly param?: string;
}

function allowedBy(request: OpenTurn, tools: readonly Tool[], toolFormat: ToolFormat): Allowed {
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
  const shaped = callable.map((tool) => ({
    name: tool.name,
    shape: { ...argumentsOf(tool), lenient: !forced && !tool.strict },
  }));
  const calls = shaped.length > 0 ? callGrammar(toolFormat, shaped, parallelCalls && named === undefined) : undefined;
  if (forced) return { calls, param: "tools" };
  return { calls, format, gbnf: grammar?.gbnf, param: format?.shape.param ?? "grammar" };
}

/** Shows the model its call, and has it write that one again under the tool's grammar. Undefined if it is cut off. */
async function callAgain(
  generator: TextGenerator,
  request: OpenTurn,
  call: Call,
  signal: AbortSignal,
): Promise<Call | undefined> {
  const { chat } = request;
  const id = "call00000";
  const messages: ChatMessage[] = [
    ...chat.messages,
    { role: "assistant", content: "", calls: [{ ...call, id }] },
    { role: "tool", callId: id, content: "These arguments do not satisfy the function's schema. Call it again." },
  ];
  const forced = { ...request, choices: 1, toolChoice: { name: call.name }, streamsCalls: false, allowance: PAID };
  const { replies } = await startOpenTurn(
    generator,
    { ...forced, chat: { ...chat, messages, continueLast: false } },
    signal,
  );
  for await (const event of replies[0]) if (event.type === "call") return event;
  return undefined;
}

/**
 * Ends a reply with `length` if a call's arguments are not JSON. Some clients repair such JSON, and would otherwise run
 * the call with arguments missing.
 */
async function* withBrokenCallsAsCutOff(events: AsyncIterable<TurnEvent>): AsyncGenerator<TurnEvent> {
  let isBroken = false;
  for await (const event of events) {
    if (event.type === "call") isBroken ||= jsonValueOf(event.arguments) === undefined;
    yield event.type === "finish" && isBroken ? { ...event, reason: "length" } : event;
  }
}

/** Admits the turn or throws. Everything is freed when `signal` aborts, which the caller must see to. */
export async function startTurn(
  generator: TextGenerator,
  request: TurnRequest,
  signal: AbortSignal,
): Promise<StartedTurn> {
  const turn = await startOpenTurn(generator, await withPictures(generator, request, signal), signal);
  return request.streamsCalls ? { ...turn, replies: turn.replies.map(withBrokenCallsAsCutOff) } : turn;
}

/** The tokens of the turn's prompt, even if the context does not hold them. */
export async function countPrompt(
  generator: TextGenerator,
  request: TurnRequest,
  signal: AbortSignal,
): Promise<number> {
  const turn = await withPictures(generator, request, signal);
  const allowed = allowedBy(turn, offeredTools(turn), generator.prompts.template.toolFormat);
  try {
    return (await promptFor(generator, turn, allowed, signal)).ids.length;
  } catch (error) {
    if (error instanceof ContextOverflow) return error.promptTokens;
    throw error;
  }
}

async function withPictures(generator: TextGenerator, request: TurnRequest, signal: AbortSignal): Promise<OpenTurn> {
  return { ...request, pictures: (await generator.pictures?.open(request.pictures, { ...request, signal })) ?? [] };
}

function offeredTools({ toolChoice, chat: { tools = [] }, unlistedTools = [] }: OpenTurn): readonly Tool[] {
  return toolChoice === "none" ? [] : [...tools, ...unlistedTools];
}

function promptFor(
  generator: TextGenerator,
  request: OpenTurn,
  { format, param }: Allowed,
  signal: AbortSignal,
): Promise<ChatPrompt> {
  const { maxTokens, pictures } = request;
  const chat = { ...request.chat, tools: offeredTools({ ...request, unlistedTools: [] }) };
  return format
    ? promptShowing(generator, chat, format, maxTokens, signal, pictures)
    : generator.prompts.chat(chat, maxTokens, param !== undefined, signal, pictures);
}

async function startOpenTurn(generator: TextGenerator, request: OpenTurn, signal: AbortSignal): Promise<StartedTurn> {
  const { text, prompts, grammars } = generator;
  const { chat, choices, parallelCalls, streamsCalls } = request;
  const { tokenizer, chatEndTokens: endTokens } = text;
  const tools = offeredTools(request);
  const { calls, format, gbnf, param } = allowedBy(request, tools, prompts.template.toolFormat);
  if (param && chat.continueLast)
    throw invalid("A message cannot be continued under a schema, a grammar or a forced tool.", { param });
  if (param) checkEndTokens(endTokens, param);
  const prompt = await promptFor(generator, request, { format, param }, signal);
  const { ids, thinking } = prompt;
  if (prompt.pictures.length > 0) generator.queue.expect(request.owner, signal);
  const media = prompt.pictures.length > 0 ? mediaSpansOf(prompt, await encodeInTurn(prompt.pictures)) : undefined;
  // The turn may yet be refused, and then nothing waits for this.
  media?.catch(() => {});

  const { continueLast } = chat;
  const { reasoningFormat } = prompts.template;
  const parser = turnParser(prompts.template, tokenizer, {
    tools,
    place: thinking ? "thought" : continueLast ? "answer" : "turn",
    constrained: param !== undefined,
    parallelCalls,
    streamsCalls,
    callOpenings: param === "tools" ? undefined : calls?.choices.map(({ before }) => (calls.opening ?? "") + before),
  });
  const { markers, exactMarkers, parse } = parser;
  const replies: ReplyRequest = {
    ...request,
    prompts: [ids],
    media,
    startsText: !continueLast,
    stop: [...request.stop, ...text.chatStops],
    extraEndTokens: endTokens,
    markers: Object.keys(markers),
    exactMarkers,
  };
  if (!param) {
    const strict = tools.some((tool) => tool.function.strict)
      ? Array.from({ length: choices }, () => new StrictCalls(generator, tools, parser, replies, signal))
      : undefined;
    const free = startReplies(generator, { ...replies, constraints: strict }, signal).map(parse);
    const again: CallAgain = (call, until) => callAgain(generator, request, call, until);
    return {
      promptTokens: ids.length,
      replies: strict?.map((calls, choice) => calls.checked(free[choice], again)) ?? free,
    };
  }

  const rules = {
    calls,
    answer: format?.shape,
    gbnf,
    answerOpening: reasoningFormat?.answerOpening,
    markers,
    dropsFirstSpace: tokenizer.prefixesSpace && !thinking,
    endTokens,
  };
  const grammar = await grammars.open(rules, param, signal);
  const thought: Thought | undefined =
    thinking && reasoningFormat ? { end: reasoningFormat.end, exactMarkers } : undefined;
  const start = (asked: ReplyRequest): AsyncIterable<ReplyEvent>[] => {
    const ruled = { ...constrained(grammar, text, asked.choices, thought), stop: request.grammar?.stop ?? [] };
    return startReplies(generator, { ...asked, ...ruled }, signal);
  };
  return {
    promptTokens: ids.length,
    replies: start(replies).map((events, choice) =>
      parse(grammar.risk ? retried(events, (tries) => start(retryOf(replies, tries * choices + choice))[0]) : events),
    ),
  };
}
