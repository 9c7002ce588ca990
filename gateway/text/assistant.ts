// An assistant's turn: a chat in; reasoning, text and tool calls out. Chat completions and Responses both come here.
import { invalid, RingletError } from "../../shared/errors.js";
import { quote } from "../../shared/format.js";
import { encodeInTurn, type Picture } from "../pictures/picture-encoder.js";
import type { PictureSource } from "../pictures/sources.js";
import type { Call, Chat, ChatMessage, Tool } from "./chat.js";
import { type Format, promptShowing } from "./format-prompt.js";
import type { GrammarSpec } from "./grammar/compile.js";
import { checkEndTokens, constrained, type Gbnf, type Thought } from "./grammar/constraint.js";
import { PAID, retried, retryOf } from "./grammar/retry.js";
import type { Shape } from "./grammar/schema.js";
import { mediaOf } from "./media.js";
import { type ReplyEvent, type ReplyRequest, type ReplySettings, startReplies } from "./reply.js";
import type { TextGenerator } from "./text-generator.js";
import { callGrammar, type ToolFormat } from "./tools/format.js";
import { type TurnEvent, turnParser } from "./turn-parser.js";

export type ToolChoice = "none" | "auto" | "required" | { readonly name: string };

export interface TurnRequest extends ReplySettings {
  readonly chat: Chat;
  /** What the chat's marks stand for. */
  readonly pictures: readonly PictureSource[];
  readonly toolChoice: ToolChoice;
  readonly parallelCalls: boolean;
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

function argumentsOf({ name, parameters = { additionalProperties: false } }: Tool["function"]): Shape {
  return { schema: parameters, isArguments: true, param: "tools", owner: `tool '${name}'` };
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

/** Frees what `work` holds once it is done. A request that kept its grammars could come to wait for itself. */
async function briefly<T>(signal: AbortSignal, work: (until: AbortSignal) => Promise<T>): Promise<T> {
  const done = new AbortController();
  try {
    return await work(AbortSignal.any([signal, done.signal]));
  } finally {
    done.abort();
  }
}

/** True also if the schema cannot be followed, which is no reason to fail a reply that is under way. */
async function fits(
  { text, grammars }: TextGenerator,
  json: string,
  answer: Shape,
  until: AbortSignal,
): Promise<boolean> {
  try {
    const grammar = await grammars.open({ answer, endTokens: text.chatEndTokens }, answer.param, until);
    return await grammar.isAnswer(json);
  } catch (error) {
    if (error instanceof RingletError && error.code === "invalid_json_schema") return true;
    throw error;
  }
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
  const forced = { ...request, choices: 1, toolChoice: { name: call.name }, allowance: PAID };
  const { replies } = await startOpenTurn(
    generator,
    { ...forced, chat: { ...chat, messages, continueLast: false } },
    signal,
  );
  for await (const event of replies[0]) if (event.type === "call") return event;
  return undefined;
}

/** A free reply keeps its speed and its own way to write calls. Only a strict tool's call that is wrong costs more. */
async function* withStrictCalls(
  events: AsyncIterable<TurnEvent>,
  generator: TextGenerator,
  request: OpenTurn,
  signal: AbortSignal,
): AsyncGenerator<TurnEvent> {
  let cutOff = false;
  for await (const event of events) {
    if (event.type !== "call") {
      yield event.type === "finish" && cutOff ? { ...event, reason: "length" } : event;
      continue;
    }
    const tool = request.chat.tools?.find((each) => each.function.name === event.name)?.function;
    const stands =
      !tool?.strict || (await briefly(signal, (until) => fits(generator, event.arguments, argumentsOf(tool), until)));
    const call = stands ? event : await briefly(signal, (until) => callAgain(generator, request, event, until));
    if (call) yield { ...event, arguments: call.arguments };
    else cutOff = true;
  }
}

/** Admits the turn or throws. Everything is freed when `signal` aborts, which the caller must see to. */
export async function startTurn(
  generator: TextGenerator,
  request: TurnRequest,
  signal: AbortSignal,
): Promise<StartedTurn> {
  const pictures = (await generator.pictures?.open(request.pictures, { ...request, signal })) ?? [];
  return startOpenTurn(generator, { ...request, pictures }, signal);
}

async function startOpenTurn(generator: TextGenerator, request: OpenTurn, signal: AbortSignal): Promise<StartedTurn> {
  const { text, prompts, grammars } = generator;
  const { chat, choices, parallelCalls } = request;
  const { tokenizer, chatEndTokens: endTokens } = text;
  const tools = request.toolChoice === "none" ? [] : (chat.tools ?? []);
  const { calls, format, gbnf, param } = allowedBy(request, tools, prompts.template.toolFormat);
  if (param && chat.continueLast)
    throw invalid("A message cannot be continued under a schema, a grammar or a forced tool.", { param });
  if (param) checkEndTokens(endTokens, param);
  const prompt = format
    ? await promptShowing(generator, { ...chat, tools }, format, request.maxTokens, signal, request.pictures)
    : await prompts.chat({ ...chat, tools }, request.maxTokens, param !== undefined, signal, request.pictures);
  const { ids, thinking } = prompt;
  if (prompt.pictures.length > 0) generator.queue.expect(request.owner, signal);
  const media = prompt.pictures.length > 0 ? mediaOf(prompt, await encodeInTurn(prompt.pictures)) : undefined;
  // The turn may yet be refused, and then nothing waits for this.
  media?.catch(() => {});

  const { continueLast } = chat;
  const { reasoningFormat } = prompts.template;
  const { markers, exactMarkers, parse } = turnParser(prompts.template, tokenizer, {
    tools,
    place: thinking ? "thought" : continueLast ? "answer" : "turn",
    constrained: param !== undefined,
    parallelCalls,
    callOpenings: param === "tools" ? undefined : calls?.choices.map(({ before }) => (calls.opening ?? "") + before),
  });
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
    const free = startReplies(generator, replies, signal);
    return {
      promptTokens: ids.length,
      replies: free.map((events) => withStrictCalls(parse(events), generator, request, signal)),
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
