// The tokenizer library takes about 250 bytes for each byte of a text, and cannot be interrupted. So a long text is
// encoded in pieces. A cut changes the tokens beside it, so pieces overlap and are joined where both agree.

export const PIECE_CHARACTERS = 32_768;
const OVERLAP_CHARACTERS = 2048;
/** In a run of one character, the overlap must begin where a token does. No such token is longer than this. */
const MAX_SHIFT = 256;
/** In BPE, two encodings that share one token can be joined there. The second is a margin. */
const SHARED_TOKENS = 2;

type Encode = (text: string) => Promise<number[]>;

function commonPrefixLength(a: readonly number[], b: readonly number[]): number {
  let length = 0;
  while (length < a.length && a[length] === b[length]) length++;
  return length;
}

/** `ids` encodes `text` up to `end`. Extends it by one piece and returns the new end, or undefined if none agrees. */
async function extend(ids: number[], text: string, end: number, encode: Encode): Promise<number | undefined> {
  for (let shift = 0; shift <= MAX_SHIFT; shift++) {
    const start = end - OVERLAP_CHARACTERS - shift;
    const overlap = await encode(text.slice(start, end));
    const sharedWithIds = commonPrefixLength(overlap.toReversed(), ids.slice(-overlap.length).reverse());
    if (sharedWithIds < overlap.length / 2) continue;

    const piece = await encode(text.slice(start, start + PIECE_CHARACTERS));
    const sharedWithPiece = commonPrefixLength(overlap, piece);
    if (sharedWithIds + sharedWithPiece < overlap.length + SHARED_TOKENS) return undefined;
    ids.length -= overlap.length - sharedWithPiece;
    for (const id of piece.slice(sharedWithPiece)) ids.push(id);
    return start + PIECE_CHARACTERS;
  }
  return undefined;
}

/** The ids that `encode(text)` gives. */
export async function encodeInPieces(text: string, encode: Encode): Promise<number[]> {
  const ids = await encode(text.slice(0, PIECE_CHARACTERS));
  let end: number | undefined = PIECE_CHARACTERS;
  while (end !== undefined && end < text.length) end = await extend(ids, text, end, encode);
  return end === undefined ? encode(text) : ids;
}
