import { invalid } from "../shared/errors.js";
import { decodeText } from "../shared/format.js";

const withLineFeeds = (text: string): string => text.replace(/\r\n?/g, "\n");

function lineOf(text: string, character: string): number {
  return text.slice(0, text.indexOf(character)).split("\n").length;
}

/** The text of a file or a pipe, with its line ends read as LF. `what` names it in errors. */
export function decodeUserText(bytes: Uint8Array, what: string): string {
  let text: string;
  try {
    text = withLineFeeds(decodeText(bytes, { fatal: true }));
  } catch {
    const line = lineOf(withLineFeeds(decodeText(bytes)), "\uFFFD");
    throw invalid(`${what} is not UTF-8 text (see line ${line}); save it as UTF-8`);
  }
  if (!text.includes("\0")) return text;
  throw invalid(
    `${what} has a NUL character in line ${lineOf(text, "\0")}; remove it or, if this is UTF-16 with no byte-order mark, save it as UTF-8`,
  );
}
