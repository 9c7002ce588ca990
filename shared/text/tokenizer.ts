import pLimit, { type LimitFunction } from "p-limit";
import { type BuiltTokenizer, buildTokenizer } from "./build-tokenizer.js";
import { encodeInPieces, PIECE_CHARACTERS } from "./encode-in-pieces.js";
import { type ShieldRules, shield } from "./shield.js";
import { type TokenTable, tokenBytes } from "./token-table.js";

// Encodes run on libuv's pool of four threads, which file reads and DNS need too. Long texts take turns on one thread,
// piece by piece, and short ones never wait for them.
const shortTexts = pLimit(1);
const longTexts = pLimit(1);

export class Tokenizer {
  /** One more than the highest id. */
  readonly size: number;
  /** No token covers more text than this, which bounds a text's token count from below. */
  readonly maxTokenBytes: number;
  readonly prefixesSpace: boolean;
  readonly table: TokenTable;
  readonly shieldRules: ShieldRules;
  private readonly built: BuiltTokenizer;
  /** Only markers are looked up, and a model has few. */
  private readonly found = new Map<string, number | undefined>();

  /** `source` is the text of tokenizer.json, or a tokenizer that another thread has built from it. */
  constructor(source: string | BuiltTokenizer) {
    this.built = typeof source === "string" ? buildTokenizer(source) : source;
    const { vocabulary } = this.built;
    this.size = vocabulary.size;
    this.maxTokenBytes = vocabulary.maxTokenBytes;
    this.prefixesSpace = vocabulary.prefixesSpace;
    this.table = vocabulary.table;
    this.shieldRules = vocabulary.shieldRules;
  }

  idOf(piece: string): number | undefined {
    const { pieces, ids } = this.built.vocabulary;
    if (!this.found.has(piece)) this.found.set(piece, ids[pieces.indexOf(piece)]);
    return this.found.get(piece);
  }

  isSpecial(id: number): boolean {
    return this.built.vocabulary.specialIds.has(id);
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
    return lane(() => {
      signal?.throwIfAborted();
      return this.built.encode(text, addSpecialTokens);
    });
  }
}
