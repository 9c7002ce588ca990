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
import type { Frame } from "./frame.js";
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
  /** Each token as tokenizer.json spells it, by id. */
  readonly pieces: readonly (string | undefined)[];
  /** What text outside the vocabulary becomes. */
  readonly unknownId: number | undefined;
  /** Whether the vocabulary marks the pieces that continue a word, as WordPiece's does. */
  readonly marksSubwords: boolean;
}

/** A text's tokens, and where each came from. */
export interface Located {
  readonly ids: number[];
  /** In code points. An end is exclusive. */
  readonly starts: number[];
  readonly ends: number[];
  /** The tokens of one word have the same number. */
  readonly words: number[];
}

/** What needs the library's tokenizer, and so runs on the thread that built it. */
export interface TokenizerCalls {
  encode(text: string, addSpecialTokens: boolean): Promise<number[]>;
  /** Without special tokens. */
  encodeBatch(texts: readonly string[]): Promise<number[][]>;
  /** Without special tokens. */
  locate(text: string): Promise<Located>;
  frame(texts: 1 | 2): Promise<Frame>;
  /** The text of each list of pieces, as the tokenizer's own decoder writes it. */
  join(lists: readonly string[][]): Promise<string[]>;
}

export interface BuiltTokenizer extends TokenizerCalls {
  readonly vocabulary: Vocabulary;
}

const addedToken = z.looseObject({
  id: z.int(),
  content: z.string(),
  special: z.boolean(),
  normalized: z.boolean().default(false),
});
type AddedToken = z.infer<typeof addedToken>;
const modelSchema = z.object({
  unk_token: z.string().nullish(),
  unk_id: z.int().nullish(),
  continuing_subword_prefix: z.string().nullish(),
  end_of_word_suffix: z.string().nullish(),
});
const fileSchema = z.looseObject({
  added_tokens: z.array(addedToken).default([]),
  decoder: decoderSchema,
  model: modelSchema.default({}),
});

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

/** Post-processors come in several forms, so this sees what the tokenizer does to a sample. */
async function frameOf(native: NativeTokenizer, texts: 1 | 2): Promise<Frame> {
  const sample = await native.encode("a", texts === 2 ? "a" : null, { addSpecialTokens: true });
  const [typeIds, added, sources] = [sample.getTypeIds(), sample.getSpecialTokensMask(), sample.getSequenceIds()];
  return sample.getIds().flatMap((id, at): Frame => {
    if (added[at]) return [{ id, typeId: typeIds[at] }];
    const continues = at > 0 && !added[at - 1] && sources[at - 1] === sources[at];
    return continues ? [] : [{ text: sources[at] ?? 0, typeId: typeIds[at] }];
  });
}

function callsOn(native: NativeTokenizer): TokenizerCalls {
  const bare = { addSpecialTokens: false };
  const decoder = native.getDecoder();
  return {
    encode: async (text, addSpecialTokens) =>
      (await native.encode(text.toWellFormed(), null, { addSpecialTokens })).getIds(),
    async encodeBatch(texts) {
      const wellFormed = texts.map((text) => text.toWellFormed());
      return (await native.encodeBatch(wellFormed, bare)).map((encoding) => encoding.getIds());
    },
    async locate(text) {
      const encoding = await native.encode(text.toWellFormed(), null, bare);
      const offsets = encoding.getOffsets();
      return {
        ids: encoding.getIds(),
        starts: offsets.map(([start]) => start),
        ends: offsets.map(([, end]) => end),
        words: encoding.getWordIds().map((word) => word ?? 0),
      };
    },
    frame: (texts) => frameOf(native, texts),
    join: async (lists) => lists.map((pieces) => decoder?.decode(pieces) ?? pieces.join(" ")),
  };
}

export function buildTokenizer(json: string): BuiltTokenizer {
  const file = parseJsonAs(fileSchema, json, "tokenizer.json");
  const native = load(json);
  const spelling = spellingOf(file.decoder, file.model.end_of_word_suffix);
  const added = new Map(file.added_tokens.map((token) => [native.tokenToId(token.content) ?? token.id, token]));
  const entries = Object.entries(native.getVocab(true));
  const size = entries.reduce((size, [, id]) => Math.max(size, id + 1), 0);
  const tokens = new Array<Uint8Array | undefined>(size);
  const pieces = new Array<string | undefined>(size).fill(undefined);
  for (const [piece, id] of entries) {
    tokens[id] = spelling.bytesOf(piece);
    pieces[id] = piece;
  }
  for (const [id, { content, special }] of added)
    tokens[id] = special ? spelling.bytesOfSpecial(content) : spelling.bytesOfAdded(content);
  const specials = file.added_tokens.filter(({ special }) => special);
  const { unk_id, unk_token, continuing_subword_prefix } = file.model;
  return {
    vocabulary: {
      size,
      maxTokenBytes: entries.reduce((most, [piece]) => Math.max(most, Buffer.byteLength(piece)), 1),
      prefixesSpace: spelling.prefixesSpace,
      table: tokenTable(tokens),
      shieldRules: installShield(native, specials),
      specialIds: new Set([...added].filter(([, { special }]) => special).map(([id]) => id)),
      pieces,
      unknownId: unk_id ?? (unk_token ? native.tokenToId(unk_token) : undefined) ?? undefined,
      marksSubwords: Boolean(continuing_subword_prefix),
    },
    ...callsOn(native),
  };
}
