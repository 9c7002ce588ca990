// A message's content: a string, or parts that are texts and pictures.
import { randomUUID } from "node:crypto";
import { z } from "zod";
import { invalid } from "../../shared/errors.js";
import { isObject } from "../../shared/is-object.js";
import { MAX_PICTURES } from "../../shared/pictures/limits.js";
import type { PictureSource } from "../pictures/sources.js";
import { type Chat, type ChatMessage, markFor } from "../text/chat.js";
import { refused } from "./fields.js";
import { list } from "./lists.js";
import { MAX_PARTS } from "./turn-fields.js";

type PicturePart = Omit<PictureSource, "param">;
export type Content = string | readonly (string | PicturePart)[];

const detail = z.enum(["auto", "low", "high", "original"]).nullish();
const partFields = z.object({
  text: z.string().nullish(),
  image_url: z.union([z.string(), z.object({ url: z.string(), detail })], "expected a URL or an object").nullish(),
  detail,
  file_id: refused("this server stores no files; send the picture as a data URL in 'image_url'"),
});

function missing(context: z.RefinementCtx, field: string): never {
  context.addIssue({ code: "invalid_type", expected: "string", input: undefined, path: [field] });
  return z.NEVER;
}

/** An earlier refusal is text too. */
function refusalAsText(part: unknown): unknown {
  return isObject(part) && part.type === "refusal" ? { type: "text", text: part.refusal } : part;
}

export function contentOf(textTypes: readonly string[], pictureType: string): z.ZodType<Content> {
  const type = z
    .string()
    .refine(
      (given) => given === pictureType || textTypes.includes(given),
      `only ${textTypes[0]} and ${pictureType} parts are supported, not audio or files`,
    );
  const part = z.object({ type, ...partFields.shape }).transform((given, context): string | PicturePart => {
    if (given.type !== pictureType) return given.text ?? missing(context, "text");
    const picture = given.image_url ?? missing(context, "image_url");
    const { url, detail } = typeof picture === "string" ? { url: picture, detail: given.detail } : picture;
    return { url, lowDetail: detail === "low" };
  });
  const parts = list(z.preprocess(refusalAsText, part), { max: MAX_PARTS });
  return z.union([z.string(), parts], "expected a string or an array of parts");
}

/** The decoder goes by the bytes, so their type need not be known. */
export function pictureOfBase64(data: string): PicturePart {
  return { url: data.startsWith("data:") ? data : `data:;base64,${data}` };
}

/** In Anthropic's and Ollama's dialects, the model goes on from a last message that is its own. */
export function withPrefill(messages: readonly ChatMessage[]): Pick<Chat, "messages" | "continueLast"> {
  const last = messages.at(-1);
  if (last?.role !== "assistant" || last.calls) return { messages, continueLast: false };
  return last.content ? { messages, continueLast: true } : { messages: messages.slice(0, -1), continueLast: false };
}

/** Takes the pictures out of one request's messages, and leaves a mark in the place of each. */
export class Attachments {
  readonly pictures: PictureSource[] = [];
  private readonly secret = randomUUID();

  /** For `Chat.pictureMark`. */
  get mark(): string | undefined {
    return this.pictures.length > 0 ? this.secret : undefined;
  }

  /** `path` is where the content is in the request. */
  textOf(content: Content | null | undefined, role: ChatMessage["role"], path: string): string {
    if (typeof content === "string") return content;
    const texts = content?.map((part, index) =>
      typeof part === "string" ? part : this.add({ ...part, param: `${path}[${index}]` }, role),
    );
    return texts?.join("") ?? "";
  }

  private add(picture: PictureSource, role: ChatMessage["role"]): string {
    const { param } = picture;
    if (role !== "user" && role !== "tool") {
      const message = `Invalid '${param}': a picture may be only in a user's message or a tool's result.`;
      throw invalid(message, { param, code: "invalid_value" });
    }
    if (this.pictures.length === MAX_PICTURES) {
      const message = `Invalid '${param}': a request may have ${MAX_PICTURES} pictures; leave out the earlier ones.`;
      throw invalid(message, { param, code: "too_many_images" });
    }
    return markFor(this.pictures.push(picture) - 1, this.secret);
  }
}

/** A request's messages, with their pictures taken out. */
export interface Conversation {
  readonly messages: readonly ChatMessage[];
  readonly attachments: Attachments;
}
