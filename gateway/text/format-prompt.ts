// A grammar can make a reply valid, but only a model that has read the schema's descriptions can make it right.
import { isObject } from "../../shared/is-object.js";
import { ownTurn } from "../event-loop.js";
import type { Picture } from "../pictures/picture-encoder.js";
import { type Chat, isSystem } from "./chat.js";
import { ContextOverflow } from "./context-overflow.js";
import type { JsonSchema, Shape } from "./grammar/schema.js";
import type { ChatPrompt } from "./prompts.js";
import type { TextGenerator } from "./text-generator.js";

/** What the text must be. */
export interface Format {
  readonly shape: Shape;
  /** What the model is told of it besides its schema. Absent: it is told nothing, since any object will do. */
  readonly about?: { readonly name?: string; readonly description?: string };
}

const SHOWN_ENUM_VALUES = 20;
/** What a schema must leave of the context for the reply, unless the client asked for less. */
const MIN_REPLY_TOKENS = 256;

/** Not a replacer for JSON.stringify, which would hold the event loop for long over millions of numbers. */
function withShortEnums(value: unknown, key = ""): unknown {
  if (isObject(value))
    return Object.fromEntries(Object.entries(value).map(([name, inner]) => [name, withShortEnums(inner, name)]));
  if (!Array.isArray(value)) return value;
  if (key !== "enum" || value.length <= SHOWN_ENUM_VALUES) return value.map((item) => withShortEnums(item));
  return [...value.slice(0, SHOWN_ENUM_VALUES), `(${value.length - SHOWN_ENUM_VALUES} more)`];
}

/** The schema as JSON, and then, if that makes it shorter, with its long enums cut. */
async function* versionsOf(schema: JsonSchema): AsyncGenerator<string> {
  await ownTurn();
  const whole = JSON.stringify(schema);
  yield whole;
  if (!whole.includes('"enum":[')) return;
  await ownTurn();
  const elided = JSON.stringify(withShortEnums(schema));
  if (elided.length < whole.length) yield elided;
}

function showing(chat: Chat, schema: string, { name, description }: NonNullable<Format["about"]>): Chat {
  const opening = chat.tools?.length ? "When you are not calling a function, reply" : "Reply";
  const content = [
    `${opening} only with JSON that satisfies this schema:`,
    schema,
    ...(name ? [`The format's name: ${name}`] : []),
    ...(description ? [`Its purpose: ${description}`] : []),
  ].join("\n");
  const [first, ...rest] = chat.messages;
  if (!isSystem(first)) return { ...chat, messages: [{ role: "system", content }, ...chat.messages] };
  return { ...chat, messages: [{ ...first, content: `${first.content}\n\n${content}` }, ...rest] };
}

/** The chat's prompt, with as much of the format as the context has room for. The grammar enforces all of it. */
export async function promptShowing(
  { prompts, text }: TextGenerator,
  chat: Chat,
  { shape, about }: Format,
  replyTokens: number,
  signal: AbortSignal,
  pictures: readonly Picture[],
): Promise<ChatPrompt> {
  const room = text.contextTokens - Math.min(replyTokens, MIN_REPLY_TOKENS);
  if (about) {
    for await (const schema of versionsOf(shape.schema)) {
      try {
        const prompt = await prompts.chat(showing(chat, schema, about), replyTokens, true, signal, pictures);
        if (prompt.ids.length <= room) return prompt;
      } catch (error) {
        if (!(error instanceof ContextOverflow)) throw error;
      }
    }
  }
  return prompts.chat(chat, replyTokens, true, signal, pictures);
}
