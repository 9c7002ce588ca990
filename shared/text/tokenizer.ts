import pLimit, { type LimitFunction } from "p-limit";
import {
  Tokenizer as NativeTokenizer,
  replace,
  sequenceNormalizer,
  sequencePreTokenizer,
  splitPreTokenizer,
} from "tokenizers";
import { z } from "zod";
import { invalid, messageOf, parseJsonAs } from "../errors.js";
import { encodeInPieces, PIECE_CHARACTERS } from "./encode-in-pieces.js";
import { newMark, type ShieldRules, shield, shieldRules } from "./shield.js";
import { decoderSchema, spellingOf } from "./token-bytes.js";
import { type TokenTable, tokenBytes, tokenTable } from "./token-table.js";

// Encodes run on libuv's pool of four threads, which file reads and DNS need too. Long texts take turns on one thread,
// piece by piece, and short ones never wait for them.
const shortTexts = pLimit(1);
const longTexts = pLimit(1);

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

export class Tokenizer {
  /** One more than the highest id. */
  readonly size: number;
  /** No token covers more text than this, which bounds a text's token count from below. */
  readonly maxTokenBytes: number;
  readonly prefixesSpace: boolean;
  readonly table: TokenTable;
  readonly shieldRules: ShieldRules;
  private readonly native: NativeTokenizer;
  private readonly added: ReadonlyMap<number, AddedToken>;

  constructor(json: string) {
    const file = parseJsonAs(fileSchema, json, "tokenizer.json");
    this.native = load(json);
    const spelling = spellingOf(file.decoder);
    this.prefixesSpace = spelling.prefixesSpace;
    this.added = new Map(file.added_tokens.map((token) => [this.idOf(token.content) ?? token.id, token]));
    const vocabulary = Object.entries(this.native.getVocab(true));
    this.size = vocabulary.reduce((size, [, id]) => Math.max(size, id + 1), 0);
    this.maxTokenBytes = vocabulary.reduce((most, [piece]) => Math.max(most, Buffer.byteLength(piece)), 1);
    const tokens = new Array<Uint8Array | undefined>(this.size);
    for (const [piece, id] of vocabulary) tokens[id] = spelling.bytesOf(piece);
    for (const [id, { content, special }] of this.added)
      tokens[id] = special ? Buffer.from(content) : spelling.bytesOfAdded(content);
    this.table = tokenTable(tokens);
    const specials = file.added_tokens.filter(({ special }) => special);
    this.shieldRules = installShield(this.native, specials);
  }

  idOf(piece: string): number | undefined {
    return this.native.tokenToId(piece) ?? undefined;
  }

  isSpecial(id: number): boolean {
    return this.added.get(id)?.special ?? false;
  }

  bytesOf(id: number): Uint8Array {
    return tokenBytes(this.table, id);
  }

  /** Marks the special-token spellings in untrusted text, so that `encode` reads them as plain text. */
  shield(text: string): string {
    return shield(this.shieldRules, text);
  }

  /**
   * Reads special-token spellings as those tokens, unless they are shielded. `addSpecialTokens` adds what the model
   * expects, such as BOS.
   */
  async encode(text: string, addSpecialTokens: boolean, signal?: AbortSignal): Promise<number[]> {
    if (text.length <= PIECE_CHARACTERS) return this.encodeWhole(shortTexts, text, addSpecialTokens, signal);
    const ids = await encodeInPieces(text, (piece) => this.encodeWhole(longTexts, piece, false, signal));
    if (!addSpecialTokens) return ids;
    const [bare, wrapped] = await Promise.all([this.encode("a", false), this.encode("a", true)]);
    const start = wrapped.indexOf(bare[0]);
    return wrapped.slice(0, start).concat(ids, wrapped.slice(start + bare.length));
  }

  private encodeWhole(
    lane: LimitFunction,
    text: string,
    addSpecialTokens: boolean,
    signal?: AbortSignal,
  ): Promise<number[]> {
    return lane(async () => {
      signal?.throwIfAborted();
      const encoding = await this.native.encode(text.toWellFormed(), null, { addSpecialTokens });
      return encoding.getIds();
    });
  }
}
