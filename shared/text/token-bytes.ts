import { z } from "zod";
import { invalid } from "../errors.js";

const step = z.looseObject({ type: z.string(), prefix: z.string().optional(), cleanup: z.boolean().optional() });
type Step = z.infer<typeof step>;
export const decoderSchema = step.extend({ decoders: z.array(step).optional() }).nullish();

export interface Spelling {
  /** The bytes that a vocabulary entry stands for; they need not be whole UTF-8 characters. */
  bytesOf(piece: string): Uint8Array;
  /** The same for an added token that is not special. */
  bytesOfAdded(piece: string): Uint8Array;
  bytesOfSpecial(piece: string): Uint8Array;
  /** Whether the tokenizer puts a space before a text, which decoding should take off again. */
  readonly prefixesSpace: boolean;
}

/** WordPiece forgets where spaces were, and guesses that these had none before them. */
const JOINS_PREVIOUS_WORD = /^([.?!,]|n't|'m|'s|'ve|'re)/;

/** Byte-level vocabularies spell printable bytes as themselves, and the rest as U+0100 onwards. */
const BYTE_OF_CHARACTER = new Map<string, number>();
for (let byte = 0, shifted = 256; byte < 256; byte++) {
  const printable = (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
  BYTE_OF_CHARACTER.set(String.fromCharCode(printable ? byte : shifted++), byte);
}

const CHARACTER_OF_BYTE = [...BYTE_OF_CHARACTER.keys()];

export function byteLevelSpelling(bytes: Uint8Array): string {
  return Array.from(bytes, (byte) => CHARACTER_OF_BYTE[byte]).join("");
}

function byteLevel(piece: string): Uint8Array {
  const bytes = [...piece].map((character) => BYTE_OF_CHARACTER.get(character));
  return bytes.every((byte) => byte !== undefined) ? Uint8Array.from(bytes) : Buffer.from(piece);
}

function sentencePiece(piece: string): Uint8Array {
  const byte = /^<0x([0-9A-F]{2})>$/.exec(piece);
  return byte ? Uint8Array.of(Number.parseInt(byte[1], 16)) : Buffer.from(piece.replaceAll("▁", " "));
}

function wordPiece({ prefix = "##", cleanup = true }: Step): Spelling {
  function bytesOf(piece: string): Uint8Array {
    if (piece.startsWith(prefix)) return Buffer.from(piece.slice(prefix.length));
    return Buffer.from(cleanup && JOINS_PREVIOUS_WORD.test(piece) ? piece : ` ${piece}`);
  }
  return { bytesOf, bytesOfAdded: bytesOf, bytesOfSpecial: bytesOf, prefixesSpace: true };
}

/**
 * The tokenizer library decodes only whole texts, and spoils the characters beside an unfinished one. `wordSuffix` is
 * what a vocabulary such as CLIP's has in place of the space after a word.
 */
export function spellingOf(decoder: z.infer<typeof decoderSchema>, wordSuffix?: string | null): Spelling {
  const steps = decoder?.decoders ?? (decoder ? [decoder] : []);
  const find = (type: string): Step | undefined => steps.find((step) => step.type === type);
  const asSpelled = (piece: string): Uint8Array => Buffer.from(piece);
  if (find("ByteLevel")) {
    const space = CHARACTER_OF_BYTE[0x20];
    const bytesOf = wordSuffix ? (piece: string) => byteLevel(piece.replace(wordSuffix, space)) : byteLevel;
    return { bytesOf, bytesOfAdded: asSpelled, bytesOfSpecial: asSpelled, prefixesSpace: false };
  }
  const metaspace = find("Metaspace");
  if (metaspace || find("Replace")) {
    const prefixed = metaspace && metaspace.prepend_scheme !== "never" && metaspace.add_prefix_space !== false;
    const prefixesSpace = prefixed || find("Strip") !== undefined;
    // Gemma's runs of spaces are added tokens, spelled with "▁".
    return { bytesOf: sentencePiece, bytesOfAdded: sentencePiece, bytesOfSpecial: asSpelled, prefixesSpace };
  }
  const words = find("WordPiece");
  if (words) return wordPiece(words);
  throw invalid("tokenizer.json's decoder is not supported; byte-level, SentencePiece and WordPiece tokenizers are");
}
