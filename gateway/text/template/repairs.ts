// OpenAI accepts conversations that a template may refuse, or drop text from without a word. To learn which, the template
// renders the conversation's outline, in which every text is a short mark. Only the repairs that it needs are made.

import { isObject } from "../../../shared/is-object.js";
import { type Chat, type ChatMessage, isSystem, markFor, paragraphs, piecesOf, type Tool } from "../chat.js";
import type { ToolFormat } from "../tools/format.js";
import { jsonValueOf } from "../tools/json-calls.js";

export interface Turn extends ChatMessage {
  /** Text that goes before the calls after rendering, for a template that shows a turn's calls or its text but not both. */
  readonly beforeCalls?: string;
}

type Repair = (turns: readonly Turn[]) => readonly Turn[];

/** Mistral's templates want an assistant's turn between a result and the user's next message, and refuse an empty one. */
const ACKNOWLEDGEMENT = "OK.";
const MARKS = /zq\d+qz/g;
/** Gemma 4's template takes a parameter with one of these names for a keyword of the schema, and leaves it out. */
const KEYWORDS = ["description", "type", "properties", "required", "nullable"];

function countOpeningSystem(turns: readonly Turn[]): number {
  const first = turns.findIndex((turn) => !isSystem(turn));
  return first < 0 ? turns.length : first;
}

const mergeOpeningSystem: Repair = (turns) => {
  const count = countOpeningSystem(turns);
  if (count === 0) return turns;
  const content = paragraphs(...turns.slice(0, count).map((turn) => turn.content));
  return [{ role: "system", content }, ...turns.slice(count)];
};

/**
 * A later system message keeps its place, as a user's. After a result it joins that instead, since many templates rewrite
 * the calls and thoughts that come before a user's turn.
 */
const laterSystemAsUser: Repair = (turns) => {
  const count = countOpeningSystem(turns);
  const moved = turns.slice(0, count);
  for (const turn of turns.slice(count)) {
    const last = moved.at(-1);
    if (!isSystem(turn)) moved.push(turn);
    else if (last?.role === "tool")
      moved[moved.length - 1] = { ...last, content: paragraphs(last.content, turn.content) };
    else moved.push({ ...turn, role: "user" });
  }
  return moved;
};

/** A client that trims a long conversation may cut a call off from its result. */
const strayResultsAsUser: Repair = (turns) => {
  let followsCalls = false;
  return turns.map((turn) => {
    if (turn.role !== "tool") followsCalls = turn.calls !== undefined;
    return turn.role === "tool" && !followsCalls ? { role: "user", content: turn.content } : turn;
  });
};

const dropEmptyAssistant: Repair = (turns) =>
  turns.filter(({ role, content, calls }) => role !== "assistant" || content.trim() !== "" || calls);

const openWithUser: Repair = (turns) => {
  const count = countOpeningSystem(turns);
  return turns[count]?.role === "user" ? turns : turns.toSpliced(count, 0, { role: "user", content: "" });
};

/**
 * Mistral Nemo's template puts the system message into the last user message, but only if nothing follows that. Others put
 * it into the first.
 */
const systemIntoUser: Repair = (turns) => {
  const [system, ...rest] = turns;
  const isUser = ({ role }: Turn): boolean => role === "user";
  const index = rest.at(-1)?.role === "tool" ? rest.findLastIndex(isUser) : rest.findIndex(isUser);
  if (index < 0 || !isSystem(system)) return turns;
  return rest.with(index, { ...rest[index], content: paragraphs(system.content, rest[index].content) });
};

const mergeNeighbours: Repair = (turns) => {
  const merged: Turn[] = [];
  for (const turn of turns) {
    const last = merged.at(-1);
    if (last?.role === turn.role && turn.role !== "tool" && !last.calls) {
      const reasoning = paragraphs(last.reasoning, turn.reasoning) || undefined;
      merged[merged.length - 1] = { ...turn, content: paragraphs(last.content, turn.content), reasoning };
    } else merged.push(turn);
  }
  return merged;
};

const acknowledgeResults: Repair = (turns) =>
  turns.flatMap((turn, index): Turn[] =>
    turn.role === "user" && turns[index - 1]?.role === "tool"
      ? [{ role: "assistant", content: ACKNOWLEDGEMENT }, turn]
      : [turn],
  );

/** Results are in their calls' order by now. */
const oneCallEachTurn: Repair = (turns) => {
  const split: Turn[] = [];
  for (let next = 0; next < turns.length; ) {
    const turn = turns[next++];
    if (!turn.calls) split.push(turn);
    for (const [position, call] of (turn.calls ?? []).entries()) {
      split.push(position === 0 ? { ...turn, calls: [call] } : { role: "assistant", content: "", calls: [call] });
      if (turns[next]?.role === "tool" && (turns[next].callId ?? call.id) === call.id) split.push(turns[next++]);
    }
  }
  return split;
};

const textBeforeCalls: Repair = (turns) =>
  turns.map((turn) =>
    turn.calls && turn.content
      ? { ...turn, content: "", beforeCalls: turn.content.trim() ? turn.content : undefined }
      : turn,
  );

const textInOwnTurn: Repair = (turns) =>
  turns.flatMap((turn) =>
    turn.calls && turn.content.trim()
      ? [
          { ...turn, calls: undefined },
          { role: turn.role, content: "", calls: turn.calls },
        ]
      : [turn],
  );

/** A client may send any text as a call's arguments. */
const argumentsAsObjects: Repair = (turns) =>
  turns.map((turn) => ({
    ...turn,
    calls: turn.calls?.map((call) =>
      isObject(jsonValueOf(call.arguments)) ? call : { ...call, arguments: JSON.stringify({ input: call.arguments }) },
    ),
  }));

/** In the order in which they apply. */
const repairsFor = (format: ToolFormat): Repair[] => [
  mergeOpeningSystem,
  laterSystemAsUser,
  strayResultsAsUser,
  dropEmptyAssistant,
  openWithUser,
  systemIntoUser,
  mergeNeighbours,
  acknowledgeResults,
  oneCallEachTurn,
  format.textBesideCalls === "inOwnTurn" ? textInOwnTurn : textBeforeCalls,
  argumentsAsObjects,
];

function hasParameter({ function: { parameters } }: Tool, name: string): boolean {
  return isObject(parameters?.properties) && Object.hasOwn(parameters.properties, name);
}

/** Earlier reasoning gets no mark, since templates drop it on purpose. */
function outlineOf(chat: Chat): { outline: Chat; marks: string[] } {
  const marks: string[] = [];
  const mark = (text: string): string => (text.trim() === "" ? text : marks[marks.push(`zq${marks.length}qz`) - 1]);
  const { pictureMark = "" } = chat;
  const messages = chat.messages.map((message) => ({
    ...message,
    content: piecesOf(message.content, pictureMark)
      .map((piece) => (typeof piece === "number" ? markFor(piece, pictureMark) : mark(piece)))
      .join(""),
    reasoning: message.reasoning && "…",
    calls: message.calls?.map((call) => ({
      ...call,
      arguments: isObject(jsonValueOf(call.arguments)) ? `{"a": "${mark("{}")}"}` : mark(call.arguments),
    })),
  }));
  const tools = chat.tools?.slice(0, 1).map((tool) => {
    const names = KEYWORDS.filter((name) => chat.tools?.some((each) => hasParameter(each, name)));
    const properties = Object.fromEntries(names.map((name) => [name, { type: "string", description: mark(name) }]));
    const parameters = { type: "object", properties };
    return { ...tool, function: { name: mark(tool.function.name), description: "", parameters } };
  });
  return { outline: { ...chat, messages, tools }, marks };
}

/** The chat's messages, arranged so that `render` shows all their text. Throws if no arrangement does. */
export function repaired(chat: Chat, format: ToolFormat, render: (chat: Chat) => string): readonly Turn[] {
  const { outline, marks } = outlineOf(chat);
  const always = format.textBesideCalls === "alwaysBefore" ? [textBeforeCalls] : [];
  const apply = (repairs: readonly Repair[], turns: readonly Turn[]): readonly Turn[] =>
    [...repairs, ...always].reduce((result, repair) => repair(result), turns);
  const problems = new Map<string, unknown>();
  function problemWith(repairs: readonly Repair[]): unknown {
    const messages = apply(repairs, outline.messages);
    // Most repairs change nothing in a given conversation, so most arrangements have been rendered already.
    const key = JSON.stringify(messages);
    if (problems.has(key)) return problems.get(key);
    try {
      const shown = new Set(render({ ...outline, messages }).match(MARKS));
      problems.set(key, marks.every((mark) => shown.has(mark)) ? undefined : new Error("it leaves some text out"));
    } catch (error) {
      problems.set(key, error);
    }
    return problems.get(key);
  }

  if (!problemWith([])) return apply([], chat.messages);
  let needed = repairsFor(format);
  if (problemWith(needed)) throw problemWith(needed);
  // Later repairs change more, so they are the first to be tried without.
  for (const repair of needed.toReversed()) {
    const fewer = needed.filter((each) => each !== repair);
    if (!problemWith(fewer)) needed = fewer;
  }
  return apply(needed, chat.messages);
}
