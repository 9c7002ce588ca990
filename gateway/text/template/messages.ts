// Hands a chat to a template, in the shape that transformers does.
import { randomBytes } from "node:crypto";
import { type Chat, picturesIn, piecesOf } from "../chat.js";
import { idForTemplate, type ToolFormat } from "../tools/formats.js";
import { isObject, JSON_STRING, jsonValueOf } from "../tools/json-calls.js";
import type { Jinja } from "./jinja.js";
import { type Part, partsOf } from "./parts.js";
import type { Turn } from "./repairs.js";

/** Plain data but for `shield`, so that another process can have one. */
export interface TemplateModel {
  readonly chatTemplate: string | undefined;
  readonly toolTemplate: string | undefined;
  readonly specialTokens: Readonly<Record<string, string | undefined>>;
  readonly tokenizer: { shield(text: string): string };
  /** What the template writes for a picture, if the model sees. */
  readonly pictureMarker?: string;
}

export interface ParsedTemplate {
  readonly jinja: Jinja;
  /** Otherwise, only a content with pictures is given as a list of parts. */
  readonly takesOnlyParts: boolean;
  /** Otherwise, each picture's marker is put into the content's text. */
  readonly writesPictures: boolean;
}

const MAX_DEPTH = 64;

/** Marks are letters and digits, which no filter escapes, and a client cannot guess them. */
const MARK = randomBytes(8).toString("hex");
const MARKED_NUMBER = new RegExp(`["']?${MARK}N([^N]+)N["']?`, "g");
const MARKED_CALL = new RegExp(`${MARK}C(\\d+)C`);
const MARKED_PICTURE = `${MARK}P`;
const STRING_OR_NUMBER = new RegExp(`${JSON_STRING.source}|-?\\d[\\d.eE+-]*`, "gs");

/** Templates expect an object, and write it out themselves. A number that JavaScript would respell goes as a mark. */
function argumentsForTemplate(json: string): unknown {
  if (!isObject(jsonValueOf(json))) return json || {};
  const survives = (token: string): boolean => token.startsWith('"') || String(Number(token)) === token;
  return JSON.parse(json.replace(STRING_OR_NUMBER, (token) => (survives(token) ? token : `"${MARK}N${token}N"`)));
}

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

function messageFor(turn: Turn, index: number, format: ToolFormat, content: unknown): object {
  return {
    role: turn.role,
    content,
    name: turn.name,
    reasoning_content: turn.reasoning,
    tool_call_id: turn.role === "tool" ? idForTemplate(format, turn.callId ?? "") : undefined,
    tool_calls: turn.calls?.map((call, position) => ({
      id: idForTemplate(format, call.id),
      type: "function",
      function: {
        name: position === 0 && turn.beforeCalls ? `${MARK}C${index}C${call.name}` : call.name,
        arguments: argumentsForTemplate(call.arguments),
      },
    })),
  };
}

/** Puts each marked turn's text where the model wrote it: before the markup that leads up to its first call's name. */
function withTextBeforeCalls(rendered: string, format: ToolFormat, textOf: (turn: number) => string): string {
  const parts = rendered.split(MARKED_CALL);
  let text = "";
  for (let index = 0; index + 1 < parts.length; index += 2) {
    const part = parts[index];
    const opening = part.lastIndexOf(format.start);
    if (opening < 0) throw new Error("it has no place for the text beside a call");
    text += `${part.slice(0, opening)}${textOf(Number(parts[index + 1]))}\n${part.slice(opening)}`;
  }
  return text + parts.at(-1);
}

function checkPictures(rendered: string, { pictureMarker }: TemplateModel, chat: Chat): void {
  const given = picturesIn(chat).length;
  if (given === 0) return;
  const shown = pictureMarker ? rendered.split(pictureMarker).length - 1 : 0;
  if (shown !== given) throw new Error(`it writes ${pictureMarker} ${shown} times, and the pictures number ${given}`);
}

export function renderMessages(template: ParsedTemplate, model: TemplateModel, format: ToolFormat, chat: Chat): string {
  const { tools = [], thinking = false, variables, continueLast } = chat;
  const turns: readonly Turn[] = chat.messages;
  const messages = turns.map((turn, index) =>
    messageFor(turn, index, format, contentFor(template, piecesOf(turn.content, chat.pictureMark))),
  );
  const marked = template.jinja.render({
    enable_thinking: thinking,
    ...shielded({ ...variables, messages, tools: tools.length > 0 ? tools : null }, model),
    ...model.specialTokens,
    add_generation_prompt: !continueLast,
  });
  const rendered = marked.replaceAll(MARKED_PICTURE, () => model.pictureMarker ?? "");
  checkPictures(rendered, model, chat);
  const textOf = (turn: number): string => model.tokenizer.shield(turns[turn].beforeCalls ?? "");
  return withTextBeforeCalls(rendered.replace(MARKED_NUMBER, "$1"), format, textOf);
}
