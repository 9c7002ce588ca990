// Where a text can be cut so that its parts, encoded apart, give the tokens of the whole.
import { PIECE_CHARACTERS } from "./encode-in-pieces.js";

/** Every tokenizer begins a word at a lone space. */
const BEFORE_SPACE = /(?<=\S) (?=\S)/;
/** For scripts without spaces. A SentencePiece tokenizer adds a token here, and the others do not. */
const BEFORE_PUNCTUATION = /(?<=\p{L})(?!')\p{P}/u;

/** The end of a part that begins at `start`. It has at most PIECE_CHARACTERS, and `least` if the text has as many. */
export function endOfPart(text: string, start: number, least = PIECE_CHARACTERS / 2): number {
  const [from, limit] = [start + Math.min(least, PIECE_CHARACTERS / 2), start + PIECE_CHARACTERS];
  if (text.length <= Math.min(limit, start + 2 * least)) return text.length;
  const stretch = text.slice(from, limit);
  const space = stretch.search(BEFORE_SPACE);
  if (space >= 0) return from + space;
  if (text.length <= limit) return text.length;
  const punctuation = stretch.search(BEFORE_PUNCTUATION);
  if (punctuation >= 0) return from + punctuation;
  const splitsCharacter = (text.codePointAt(limit - 1) ?? 0) > 0xffff;
  return splitsCharacter ? limit - 1 : limit;
}

export function* partsOf(text: string): Generator<string> {
  for (let start = 0; start < text.length; ) {
    const end = endOfPart(text, start);
    yield text.slice(start, end);
    start = end;
  }
}
