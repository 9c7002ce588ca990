// A caller's messages and pictures, as the API takes them.
import { z } from "zod";
import { messageOf, parseAs } from "../shared/errors.js";
import { checkFile } from "../shared/pictures/limits.js";

const PICTURE = "expected a picture's bytes, a data URL or an http URL; read a file, and give its bytes";

/** The gateway goes by a file's first bytes, and not by its media type. */
function dataUrlOf(bytes: Uint8Array, context: z.RefinementCtx): string {
  try {
    checkFile(bytes);
  } catch (error) {
    context.addIssue(messageOf(error));
    return z.NEVER;
  }
  return `data:image/*;base64,${Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString("base64")}`;
}

/** Gives a URL. Bytes are copied, so a session does not change when their buffer does. */
export const pictureSchema = z
  .custom<string | Uint8Array>(
    (value) => value instanceof Uint8Array || (typeof value === "string" && /^(data:|https?:\/\/)/i.test(value)),
    PICTURE,
  )
  .transform((picture, context) => (typeof picture === "string" ? picture : dataUrlOf(picture, context)));

const partSchema = z.discriminatedUnion("type", [
  z.object({ type: z.literal("text"), text: z.string() }),
  z
    .object({ type: z.literal("image"), image: pictureSchema })
    .transform(({ image }) => ({ type: "image_url", image_url: { url: image } })),
]);

const role = z.enum(["system", "user", "assistant"]);
const textMessage = z.object({ role, content: z.string("expected a string or an array of parts") });
const partsMessage = z.object({ role, content: z.array(partSchema) });

export type ApiMessage = z.infer<typeof textMessage | typeof partsMessage>;
export type ApiInput = string | readonly ApiMessage[];

export function parseInput(given: unknown): ApiInput {
  if (typeof given === "string") return given;
  const messages = parseAs(z.array(z.unknown(), "expected a string or an array of messages"), given, "the input");
  // A union would report that neither form fits, and not what is wrong with the part.
  return messages.map((message, index) =>
    parseAs<ApiMessage>(
      Array.isArray(Object(message).content) ? partsMessage : textMessage,
      message,
      `message ${index}`,
    ),
  );
}
