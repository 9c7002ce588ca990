// Markup that Ringlet itself writes into a message passes the shield as marks, so that it becomes the model's tokens.
import { randomBytes } from "node:crypto";

/** Letters and digits, which no filter escapes, and which a client cannot guess. */
const MARK = `${randomBytes(8).toString("hex")}M`;
const MARKED = new RegExp(`${MARK}(\\d+)M`, "g");

/** `text` must have nothing of a client's in it. */
export function hideMarkup(text: string, markers: readonly string[]): string {
  return markers.reduce((result, marker, index) => result.replaceAll(marker, `${MARK}${index}M`), text);
}

export function restoreMarkup(text: string, markers: readonly string[]): string {
  return text.replace(MARKED, (_, index) => markers[Number(index)]);
}
