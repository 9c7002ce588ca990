// Hands a chat to a template, in the shape that transformers does.
import { randomBytes } from "node:crypto";
import { isObject } from "../../../shared/is-object.js";
import { type Chat, picturesIn, piecesOf } from "../chat.js";
import { asksForThinking } from "../reasoning/ending.js";
import type { ReasoningFormat } from "../reasoning/format.js";
import type { ToolFormat } from "../tools/format.js";
import { type CallShape, ExactNumbers, withTemplateIds } from "./calls.js";
import type { Jinja } from "./jinja.js";
import { restoreMarkup } from "./markup.js";
import { type Part, partsOf } from "./parts.js";
import type { Turn } from "./repairs.js";

/** Plain data but for `shield`, so that another process can have one. */
export interface TemplateModel {
  readonly chatTemplate: string | undefined;
  readonly toolTemplate: string | undefined;
  readonly specialTokens: Readonly<Record<string, string | undefined>>;
  readonly tokenizer: { shield(text: string): string };
  /** The markers of tool formats that the tokenizer has as single tokens. */
  readonly markerTokens: readonly string[];
  /** What the template writes for a picture, if the model sees. */
  readonly pictureMarker?: string;
}

export interface ParsedTemplate {
  readonly jinja: Jinja;
  /** Otherwise, only a content with pictures is given as a list of parts. */
  readonly takesOnlyParts: boolean;
  /** Otherwise, each picture's marker is put into the content's text. */
  readonly writesPictures: boolean;
  readonly callShape: CallShape;
  /** The variable that turns thinking on. */
  readonly thinkingSwitch: string;
}

export interface Formats {
  readonly toolFormat: ToolFormat;
  readonly reasoningFormat: ReasoningFormat | undefined;
}

const MAX_DEPTH = 64;

/** Marks are letters and digits, which no filter escapes, and a client cannot guess them. */
const MARK = randomBytes(8).toString("hex");
const MARKED_CALL = new RegExp(`${MARK}C(\\d+)C`);
const MARKED_PICTURE = `${MARK}P`;

function shielded(record: object, { tokenizer }: TemplateModel): Record<string, unknown> {
  function shieldRecord(record: object, depth: number): Record<string, unknown> {
    const present = Object.entries(record).filter(([, value]) => value !== undefined);
    return Object.fromEntries(present.map(([key, value]) => [tokenizer.shield(key), shieldValue(value, depth)]));
  }
  function shieldValue(value: unknown, depth: number): unknown {
    if (depth > MAX_DEPTH) throw new Error(`a value is nested more than ${MAX_DEPTH} levels deep`);
    if (typeof value === "string") return tokenizer.shield(value);
    if (Array.isArray(value)) return value.map((item) => shieldValue(item, depth + 1));
    return isObject(value) ? shieldRecord(value, depth + 1) : value;
  }
  return shieldRecord(record, 0);
}

function contentFor(template: ParsedTemplate, pieces: readonly (string | number)[]): string | Part[] {
  if (pieces.length > 1 && template.writesPictures) return partsOf(pieces);
  const text = pieces.map((piece) => (typeof piece === "number" ? MARKED_PICTURE : piece)).join("");
  return template.takesOnlyParts ? partsOf([text]) : text;
}

function messagesFor(template: ParsedTemplate, formats: Formats, chat: Chat, numbers: ExactNumbers): object[] {
  const { argumentsAsText, nullContent } = template.callShape;
  return withTemplateIds(chat.messages, formats.toolFormat).map((turn, index) => ({
    role: turn.role,
    content:
      nullContent && turn.calls && turn.content === ""
        ? null
        : contentFor(template, piecesOf(turn.content, chat.pictureMark)),
    name: turn.name,
    [formats.reasoningFormat?.field ?? "reasoning_content"]: turn.reasoning,
    tool_call_id: turn.role === "tool" ? (turn.callId ?? "") : undefined,
    tool_calls: turn.calls?.map((call, position) => ({
      id: call.id,
      type: "function",
      function: {
        name: position === 0 && turn.beforeCalls ? `${MARK}C${index}C${call.name}` : call.name,
        arguments: argumentsAsText ? call.arguments : numbers.parse(call.arguments),
      },
    })),
  }));
}

/** Puts each marked turn's text where the model wrote it: before the markup that leads up to its first call's name. */
function withTextBeforeCalls(rendered: string, format: ToolFormat, textOf: (turn: number) => string): string {
  const { anchor, write } = format.preamble ?? { anchor: format.start, write: (text: string) => `${text}\n` };
  const parts = rendered.split(MARKED_CALL);
  const placed = new Set<number>();
  let text = "";
  for (let index = 0; index + 1 < parts.length; index += 2) {
    const part = parts[index];
    const turn = Number(parts[index + 1]);
    // A template may write the name again, in the call's result.
    if (placed.has(turn)) {
      text += part;
      continue;
    }
    placed.add(turn);
    const opening = part.lastIndexOf(anchor);
    if (opening < 0) throw new Error("it has no place for the text beside a call");
    text += part.slice(0, opening) + write(textOf(turn)) + part.slice(opening);
  }
  return text + parts.at(-1);
}

function checkPictures(rendered: string, { pictureMarker }: TemplateModel, chat: Chat): void {
  const given = picturesIn(chat).length;
  if (given === 0) return;
  const shown = pictureMarker ? rendered.split(pictureMarker).length - 1 : 0;
  if (shown !== given) throw new Error(`it writes ${pictureMarker} ${shown} times, and the pictures number ${given}`);
}

export function renderMessages(template: ParsedTemplate, model: TemplateModel, formats: Formats, chat: Chat): string {
  const { toolFormat, reasoningFormat } = formats;
  const { tools = [], effort, variables, continueLast, isComplete } = chat;
  const numbers = new ExactNumbers();
  const given = {
    [template.thinkingSwitch]: asksForThinking(chat) ?? false,
    reasoning_effort: effort && reasoningFormat?.efforts?.[effort],
    ...variables,
    messages: messagesFor(template, formats, chat, numbers),
    ...(tools.length > 0 ? { tools, ...toolFormat.variables?.(tools) } : { tools: null }),
  };
  const marked = template.jinja.render({
    ...shielded(given, model),
    ...model.specialTokens,
    add_generation_prompt: !continueLast && !isComplete,
  });
  const rendered = marked.replaceAll(MARKED_PICTURE, () => model.pictureMarker ?? "");
  checkPictures(rendered, model, chat);
  const turns: readonly Turn[] = chat.messages;
  const textOf = (turn: number): string => model.tokenizer.shield(turns[turn].beforeCalls ?? "");
  return restoreMarkup(withTextBeforeCalls(numbers.restore(rendered), toolFormat, textOf), toolFormat.markers);
}
