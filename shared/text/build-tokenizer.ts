// Reads tokenizer.json. With a large vocabulary this takes a second or more, without yielding.
import {
  Tokenizer as NativeTokenizer,
  replace,
  sequenceNormalizer,
  sequencePreTokenizer,
  splitPreTokenizer,
} from "tokenizers";
import { z } from "zod";
import { invalid, messageOf, parseJsonAs } from "../errors.js";
import { newMark, type ShieldRules, shieldRules } from "./shield.js";
import { decoderSchema, spellingOf } from "./token-bytes.js";
import { type TokenTable, tokenTable } from "./token-table.js";

/** Plain data that is quick to send to another thread, which a Map of every token is not. */
export interface Vocabulary {
  /** One more than the highest id. */
  readonly size: number;
  readonly maxTokenBytes: number;
  readonly prefixesSpace: boolean;
  readonly table: TokenTable;
  readonly shieldRules: ShieldRules;
  readonly specialIds: ReadonlySet<number>;
  /** Each token as tokenizer.json spells it. Its id is at the same index of `ids`. */
  readonly pieces: readonly string[];
  readonly ids: Uint32Array;
}

export interface BuiltTokenizer {
  readonly vocabulary: Vocabulary;
  encode(text: string, addSpecialTokens: boolean): Promise<number[]>;
}

const addedToken = z.looseObject({
  id: z.int(),
  content: z.string(),
  special: z.boolean(),
  normalized: z.boolean().default(false),
});
type AddedToken = z.infer<typeof addedToken>;
const fileSchema = z.looseObject({ added_tokens: z.array(addedToken).default([]), decoder: decoderSchema });

function load(json: string): NativeTokenizer {
  try {
    const native = NativeTokenizer.fromString(json);
    native.disableTruncation();
    native.disablePadding();
    return native;
  } catch (error) {
    throw invalid(`tokenizer.json is malformed: ${messageOf(error)}`);
  }
}

/**
 * Teaches `native` to remove shields' marks. It looks for most special tokens before it normalises, so the normaliser
 * can erase their mark without a trace. Those that it looks for afterwards need a mark that lasts until words are split.
 */
function installShield(native: NativeTokenizer, specials: readonly AddedToken[]): ShieldRules {
  const [erased, splitAt] = [newMark(), newMark()];
  const normalizers = [replace(erased, ""), native.getNormalizer()];
  native.setNormalizer(sequenceNormalizer(normalizers.filter((step) => step !== null)));
  if (specials.some(({ normalized }) => normalized)) {
    const splitters = [splitPreTokenizer(splitAt, "removed"), native.getPreTokenizer()];
    native.setPreTokenizer(sequencePreTokenizer(splitters.filter((step) => step !== null)));
  }
  return shieldRules(new Map(specials.map(({ content, normalized }) => [content, normalized ? splitAt : erased])));
}

export function buildTokenizer(json: string): BuiltTokenizer {
  const file = parseJsonAs(fileSchema, json, "tokenizer.json");
  const native = load(json);
  const spelling = spellingOf(file.decoder);
  const added = new Map(file.added_tokens.map((token) => [native.tokenToId(token.content) ?? token.id, token]));
  const entries = Object.entries(native.getVocab(true));
  const size = entries.reduce((size, [, id]) => Math.max(size, id + 1), 0);
  const tokens = new Array<Uint8Array | undefined>(size);
  for (const [piece, id] of entries) tokens[id] = spelling.bytesOf(piece);
  for (const [id, { content, special }] of added)
    tokens[id] = special ? Buffer.from(content) : spelling.bytesOfAdded(content);
  const specials = file.added_tokens.filter(({ special }) => special);
  return {
    vocabulary: {
      size,
      maxTokenBytes: entries.reduce((most, [piece]) => Math.max(most, Buffer.byteLength(piece)), 1),
      prefixesSpace: spelling.prefixesSpace,
      table: tokenTable(tokens),
      shieldRules: installShield(native, specials),
      specialIds: new Set([...added].filter(([, { special }]) => special).map(([id]) => id)),
      pieces: entries.map(([piece]) => piece),
      ids: Uint32Array.from(entries, ([, id]) => id),
    },
    encode: async (text, addSpecialTokens) =>
      (await native.encode(text.toWellFormed(), null, { addSpecialTokens })).getIds(),
  };
}
