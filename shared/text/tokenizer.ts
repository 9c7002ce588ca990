import { randomUUID } from "node:crypto";
import pLimit from "p-limit";
import { Tokenizer as NativeTokenizer } from "tokenizers";
import { z } from "zod";
import { invalid, messageOf, parseJsonAs } from "../errors.js";
import { decoderSchema, spellingOf } from "./token-bytes.js";
import { type TokenTable, tokenBytes, tokenTable } from "./token-table.js";

/** Encodes run on libuv's pool of four threads, which file reads and DNS need too. */
const encodeSlots = pLimit(2);

const fileSchema = z.looseObject({
  added_tokens: z.array(z.looseObject({ id: z.int(), content: z.string(), special: z.boolean() })).default([]),
  decoder: decoderSchema,
});

/** A tokenizer whose special tokens go by unguessable aliases, so that their usual spellings are plain text. */
interface Aliased {
  readonly native: NativeTokenizer;
  readonly originalIds: ReadonlyMap<number, number>;
}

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

async function encodeWith(native: NativeTokenizer, text: string, addSpecialTokens: boolean): Promise<number[]> {
  const encoding = await encodeSlots(() => native.encode(text.toWellFormed(), null, { addSpecialTokens }));
  return encoding.getIds();
}

export class Tokenizer {
  /** One more than the highest id. */
  readonly size: number;
  /** No token covers more text than this, which bounds a text's token count from below. */
  readonly maxTokenBytes: number;
  readonly prefixesSpace: boolean;
  readonly table: TokenTable;
  private readonly native: NativeTokenizer;
  private readonly added: ReadonlyMap<number, { content: string; special: boolean }>;
  private readonly specialPattern: RegExp;
  private readonly shieldMark = `\uFDD0${randomUUID()}\uFDD0`;
  private aliased: Aliased | undefined;

  constructor(private readonly json: string) {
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
    const spellings = file.added_tokens
      .filter((token) => token.special && token.content.length > 1)
      .map((token) => token.content)
      .sort((a, b) => b.length - a.length)
      .map((content) => content.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
    this.specialPattern = new RegExp(spellings.join("|") || "(?!)", "g");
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

  /** Reads special-token spellings as those tokens. `addSpecialTokens` adds what the model expects, such as BOS. */
  encode(text: string, addSpecialTokens: boolean): Promise<number[]> {
    return encodeWith(this.native, text, addSpecialTokens);
  }

  /** Marks the special-token spellings in untrusted text, so that `encodeShielded` reads them as plain text. */
  shield(text: string): string {
    let shielded = text;
    // Spellings may overlap, so marking one can leave another whole.
    while (shielded.search(this.specialPattern) >= 0) {
      shielded = shielded.replace(this.specialPattern, ([first, ...rest]) => first + this.shieldMark + rest.join(""));
    }
    return shielded;
  }

  unshield(text: string): string {
    return text.replaceAll(this.shieldMark, "");
  }

  /** Encodes a rendered template in one piece, since encoding it in parts would change its ids. */
  async encodeShielded(text: string): Promise<number[]> {
    if (!text.includes(this.shieldMark)) return this.encode(text, false);
    this.aliased ??= this.buildAliased();
    const { native, originalIds } = this.aliased;
    const renamed = this.unshield(text.replace(this.specialPattern, (spelling) => this.aliasOf(spelling)));
    return (await encodeWith(native, renamed, false)).map((id) => originalIds.get(id) ?? id);
  }

  private aliasOf(spelling: string): string {
    return `${this.shieldMark.slice(0, -1)}-${this.idOf(spelling)}\uFDD1`;
  }

  private buildAliased(): Aliased {
    const file = parseJsonAs(fileSchema, this.json, "tokenizer.json");
    const tokens = file.added_tokens.map((token) => ({
      ...token,
      id: this.idOf(token.content) ?? token.id,
      content: token.special && token.content.length > 1 ? this.aliasOf(token.content) : token.content,
    }));
    const native = load(JSON.stringify({ ...file, added_tokens: tokens }));
    return { native, originalIds: new Map(tokens.map(({ id, content }) => [native.tokenToId(content) ?? id, id])) };
  }
}
