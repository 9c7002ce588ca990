import { z } from "zod";
import { invalid } from "../errors.js";

const step = z.looseObject({ type: z.string() });
export const decoderSchema = step.extend({ decoders: z.array(step).optional() }).nullish();

export interface Spelling {
  /** The bytes that a vocabulary entry stands for; they need not be whole UTF-8 characters. */
  bytesOf(piece: string): Uint8Array;
  /** The same for an added token that is not special. */
  bytesOfAdded(piece: string): Uint8Array;
  /** Whether the tokenizer puts a space before a text, which decoding should take off again. */
  readonly prefixesSpace: boolean;
}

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

/** The tokenizer library decodes only whole texts, and spoils the characters beside an unfinished one. */
export function spellingOf(decoder: z.infer<typeof decoderSchema>): Spelling {
  const steps = decoder?.decoders ?? (decoder ? [decoder] : []);
  const has = (type: string): boolean => steps.some((step) => step.type === type);
  if (has("ByteLevel"))
    return { bytesOf: byteLevel, bytesOfAdded: (piece) => Buffer.from(piece), prefixesSpace: false };
  if (has("Metaspace") || has("Replace")) {
    const prefixed = steps.some((step) => step.type === "Metaspace" && step.prepend_scheme !== "never");
    // Gemma's runs of spaces are added tokens, spelled with "▁".
    return { bytesOf: sentencePiece, bytesOfAdded: sentencePiece, prefixesSpace: prefixed || has("Strip") };
  }
  throw invalid("tokenizer.json's decoder is not supported; byte-level and SentencePiece tokenizers are");
}
