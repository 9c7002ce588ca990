import pLimit, { type LimitFunction } from "p-limit";
import { sum } from "../sum.js";
import { type BuiltTokenizer, buildTokenizer, type Located } from "./build-tokenizer.js";
import { endOfPart, partsOf } from "./cut-between-words.js";
import { encodeInPieces, PIECE_CHARACTERS } from "./encode-in-pieces.js";
import { edgesOf, type Frame } from "./frame.js";
import { type ShieldRules, shield } from "./shield.js";
import { type TokenTable, tokenBytes } from "./token-table.js";

// Encodes run on libuv's pool of four threads, which file reads and DNS need too. Long texts and large batches take
// turns on one thread, piece by piece, and short ones never wait for them.
const shortTexts = pLimit(1);
const longTexts = pLimit(1);

/** Few texts average more, so reading this many characters for each wanted token nearly always gives enough tokens. */
const CHARACTERS_PER_TOKEN = 8;
/** What a text costs in a batch besides its characters. */
const TEXT_OVERHEAD_CHARACTERS = 16;

/** A text's tokens, without special ones. */
export interface Beginning {
  readonly ids: readonly number[];
  /** If not, there are more than were asked for, and the rest of the text was not read. */
  readonly whole: boolean;
}

/** Runs of items that are each about one piece's work. */
function batchesOf<Item>(items: readonly Item[], charactersOf: (item: Item) => number): Item[][] {
  const batches: Item[][] = [];
  let room = 0;
  for (const item of items) {
    const cost = charactersOf(item) + TEXT_OVERHEAD_CHARACTERS;
    if (cost > room) {
      batches.push([]);
      room = PIECE_CHARACTERS;
    }
    batches[batches.length - 1].push(item);
    room -= cost;
  }
  return batches;
}

function inLane<Result>(
  lane: LimitFunction,
  signal: AbortSignal | undefined,
  work: () => Promise<Result>,
): Promise<Result> {
  return lane(() => {
    signal?.throwIfAborted();
    return work();
  });
}

export class Tokenizer {
  /** One more than the highest id. */
  readonly size: number;
  /** No token covers more text than this, which bounds a text's token count from below. */
  readonly maxTokenBytes: number;
  readonly prefixesSpace: boolean;
  readonly table: TokenTable;
  readonly shieldRules: ShieldRules;
  readonly unknownId: number | undefined;
  readonly marksSubwords: boolean;
  private readonly built: BuiltTokenizer;
  /** Only markers are looked up, and a model has few. */
  private readonly found = new Map<string, number | undefined>();
  private readonly frames: Partial<Record<1 | 2, Frame>> = {};

  /** `source` is the text of tokenizer.json, or a tokenizer that another thread has built from it. */
  constructor(source: string | BuiltTokenizer) {
    this.built = typeof source === "string" ? buildTokenizer(source) : source;
    const { vocabulary } = this.built;
    this.size = vocabulary.size;
    this.maxTokenBytes = vocabulary.maxTokenBytes;
    this.prefixesSpace = vocabulary.prefixesSpace;
    this.table = vocabulary.table;
    this.shieldRules = vocabulary.shieldRules;
    this.unknownId = vocabulary.unknownId;
    this.marksSubwords = vocabulary.marksSubwords;
  }

  idOf(piece: string): number | undefined {
    if (!this.found.has(piece)) {
      const id = this.built.vocabulary.pieces.indexOf(piece);
      this.found.set(piece, id < 0 ? undefined : id);
    }
    return this.found.get(piece);
  }

  /** For pieces that a client names: one search finds them all, and nothing is kept. */
  idsOf(pieces: readonly string[]): (number | undefined)[] {
    const ids = new Map<string | undefined, number | undefined>(pieces.map((piece) => [piece, undefined]));
    for (const [id, piece] of this.built.vocabulary.pieces.entries()) if (ids.has(piece)) ids.set(piece, id);
    return pieces.map((piece) => ids.get(piece));
  }

  /** As tokenizer.json spells it. It is empty for an id that only pads the model's vocabulary. */
  pieceOf(id: number): string {
    return this.built.vocabulary.pieces[id] ?? "";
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
    const { opening, closing } = edgesOf(await this.frame(1));
    return opening.concat(ids, closing);
  }

  /** The special tokens round one text, or round a pair. */
  async frame(texts: 1 | 2): Promise<Frame> {
    this.frames[texts] ??= await inLane(shortTexts, undefined, () => this.built.frame(texts));
    return this.frames[texts];
  }

  /** Reads each text to its end, or until it has given more than `maxTokens`. */
  async encodeAll(texts: readonly string[], maxTokens: number, signal?: AbortSignal): Promise<Beginning[]> {
    const heads = texts.map((text) => text.slice(0, endOfPart(text, 0, maxTokens * CHARACTERS_PER_TOKEN)));
    const batches = batchesOf(heads, ({ length }) => length);
    const lane = batches.length > 1 ? longTexts : shortTexts;
    const results: Beginning[] = [];
    for (const batch of batches) {
      for (const ids of await inLane(lane, signal, () => this.built.encodeBatch(batch))) {
        const text = texts[results.length];
        const whole = heads[results.length].length === text.length;
        results.push(
          whole || ids.length > maxTokens ? { ids, whole } : await this.encodeParts(text, maxTokens, signal),
        );
      }
    }
    return results;
  }

  /** As `encodeAll` for one text, with each token's place in it. */
  async locate(text: string, maxTokens: number, signal?: AbortSignal): Promise<Located & Beginning> {
    const lane = text.length > PIECE_CHARACTERS ? longTexts : shortTexts;
    const all: Located = { ids: [], starts: [], ends: [], words: [] };
    let codePoints = 0;
    for (const part of partsOf(text)) {
      if (all.ids.length > maxTokens) return { ...all, whole: false };
      const { ids, starts, ends, words } = await inLane(lane, signal, () => this.built.locate(part));
      const firstWord = (all.words.at(-1) ?? -1) + 1;
      for (const [at, id] of ids.entries()) {
        all.ids.push(id);
        all.starts.push(codePoints + starts[at]);
        all.ends.push(codePoints + ends[at]);
        all.words.push(firstWord + words[at]);
      }
      codePoints += [...part].length;
    }
    return { ...all, whole: true };
  }

  /** The text of each list of pieces, as transformers' `convert_tokens_to_string` gives it. */
  async join(lists: readonly string[][], signal?: AbortSignal): Promise<string[]> {
    const batches = batchesOf(lists, (pieces) => sum(pieces.map(({ length }) => length + 1)));
    const lane = batches.length > 1 ? longTexts : shortTexts;
    const texts: string[] = [];
    for (const batch of batches) texts.push(...(await inLane(lane, signal, () => this.built.join(batch))));
    return texts;
  }

  private async encodeParts(text: string, maxTokens: number, signal?: AbortSignal): Promise<Beginning> {
    let ids: number[] = [];
    for (const part of partsOf(text)) {
      if (ids.length > maxTokens) return { ids, whole: false };
      ids = ids.concat(await this.encodeWhole(longTexts, part, false, signal));
    }
    return { ids, whole: true };
  }

  private encodeWhole(
    lane: LimitFunction,
    text: string,
    addSpecialTokens: boolean,
    signal?: AbortSignal,
  ): Promise<number[]> {
    return inLane(lane, signal, () => this.built.encode(text, addSpecialTokens));
  }
}
