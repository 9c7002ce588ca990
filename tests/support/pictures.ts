// For tests of the tiny models that see.
import { readFileSync } from "node:fs";
import { fixture, readJson } from "./fixtures.js";

export const SEEING = ["idefics3", "gemma3", "llava"];

export const seeing = (family) => fixture("vision", family);
export const visionReference = (family) => readJson(fixture("vision", family, "reference.json"));

/** Bytes after a PNG's end change its hash and not its pixels, so each `edition` is new to a gateway. */
export const pictureFile = (name, edition = "") =>
  Buffer.concat([readFileSync(fixture("vision", "pictures", name)), Buffer.from(edition)]);

export const dataUrl = (bytes, type = "image/png") => `data:${type};base64,${bytes.toString("base64")}`;
export const imagePart = (url, detail?) => ({ type: "image_url", image_url: { url, detail } });

/** A recorded chat as a request, with its pictures in place of their names. */
export function recordedChat(family, index, edition = "") {
  const { messages, ids, greedy, greedyText } = visionReference(family).chats[index];
  const filled = (part) => (part.image_url ? imagePart(dataUrl(pictureFile(part.image_url.url, edition))) : part);
  const body = {
    model: family,
    messages: messages.map(({ role, content }) => ({ role, content: content.map?.(filled) ?? content })),
    temperature: 0,
    max_tokens: greedy.length,
    ignore_eos: true,
  };
  // LLaVA's tokenizer puts a space before every text, which a reply leaves out.
  return { body, promptTokens: ids.length, text: family === "llava" ? greedyText.replace(/^ /, "") : greedyText };
}
