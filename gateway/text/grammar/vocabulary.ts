// Finds the tokens that a matcher takes by walking tries of their bytes. Most tokens are plain: whole characters that
// JSON need not escape. Those have a trie of their own, which a string can often skip.
import { isUtf8 } from "node:buffer";
import { type TokenTable, tokenBytes } from "../../../shared/text/token-table.js";
import type { Matcher, PlainTokens } from "./matcher.js";

/** UTF-8 never has this byte, so only a grammar that asks for a special token takes one. */
export const SPECIAL = 0xff;
const MAX_REMEMBERED_MASKS = 256;

export interface Tokens extends TokenTable {
  /** Ids that the model takes. */
  readonly size: number;
  readonly special: ReadonlySet<number>;
}

/** Nodes in depth-first order. */
interface Trie {
  readonly bytes: Uint8Array;
  readonly depths: Int32Array;
  /** The first node that is not below each node. */
  readonly skips: Int32Array;
  /** The token that ends at each node, or -1. */
  readonly tokens: Int32Array;
}

/** Built once, and handed to each grammar's process. */
export interface TokenIndex {
  readonly table: Tokens;
  readonly plain: Trie;
  readonly others: Trie;
  /** Each plain token's length in characters; 0 for the others. */
  readonly lengths: Int32Array;
}

export function specialBytes(id: number): Uint8Array {
  return Uint8Array.of(SPECIAL, id >> 16, id >> 8, id);
}

/** A spelling has a character for each byte. */
function trieOf(ids: number[], spellings: readonly string[]): Trie {
  ids.sort((a, b) => (spellings[a] < spellings[b] ? -1 : 1));
  const common = ids.map((id, rank) => {
    const [spelling, previous] = [spellings[id], spellings[ids[rank - 1]] ?? ""];
    let length = 0;
    // Two tokens may have the same bytes, and each needs a last node of its own.
    while (length < spelling.length - 1 && spelling[length] === previous[length]) length++;
    return length;
  });
  const size = ids.reduce((nodes, id, rank) => nodes + spellings[id].length - common[rank], 0);
  const bytes = new Uint8Array(size);
  const [depths, skips, tokens] = [
    new Int32Array(size),
    new Int32Array(size).fill(size),
    new Int32Array(size).fill(-1),
  ];
  const path: number[] = [];
  let node = 0;
  for (const [rank, id] of ids.entries()) {
    for (const finished of path.splice(common[rank])) skips[finished] = node;
    while (path.length < spellings[id].length) {
      bytes[node] = spellings[id].charCodeAt(path.length);
      depths[node] = path.length;
      path.push(node++);
    }
    tokens[node - 1] = id;
  }
  return { bytes, depths, skips, tokens };
}

function bytesOf(table: Tokens, id: number): Uint8Array {
  return table.special.has(id) ? specialBytes(id) : tokenBytes(table, id);
}

export function indexTokens(table: Tokens): TokenIndex {
  const { offsets, size, special } = table;
  const text = Buffer.from(table.bytes).toString("latin1");
  const spellings: string[] = [];
  const plain: number[] = [];
  const others: number[] = [];
  const lengths = new Int32Array(size);
  for (let id = 0; id < size; id++) {
    const own = bytesOf(table, id);
    if (own.length === 0 || (!special.has(id) && own.includes(SPECIAL))) continue;
    spellings[id] = special.has(id) ? String.fromCharCode(...own) : text.slice(offsets[id], offsets[id + 1]);
    const isPlain = own.every((byte) => byte >= 0x20 && byte !== 0x22 && byte !== 0x5c) && isUtf8(own);
    if (isPlain) lengths[id] = own.reduce((count, byte) => count + Number(byte >> 6 !== 0b10), 0);
    (isPlain ? plain : others).push(id);
  }
  return { table, lengths, plain: trieOf(plain, spellings), others: trieOf(others, spellings) };
}

function allow(mask: Uint32Array, id: number): void {
  mask[id >> 5] |= 1 << (id & 31);
}

function walk({ bytes, depths, skips, tokens }: Trie, from: Matcher, mask: Uint32Array): Uint32Array {
  const path = [from];
  for (let node = 0; node < bytes.length; ) {
    const next = path[depths[node]].step(bytes[node]);
    if (next === undefined) {
      node = skips[node];
      continue;
    }
    path[depths[node] + 1] = next;
    if (tokens[node] >= 0) allow(mask, tokens[node]);
    node++;
  }
  return mask;
}

export class Vocabulary implements PlainTokens {
  private readonly remembered = new Map<Matcher | number, Uint32Array>();
  private readonly longest: number;

  constructor(private readonly index: TokenIndex) {
    this.longest = index.lengths.reduce((most, length) => Math.max(most, length), 0);
  }

  /** The tokens that may come next, a bit for each; undefined if there is none. */
  maskAt(matcher: Matcher, endTokens: readonly number[]): Uint8Array | undefined {
    const { plain, others } = this.index;
    const mask = matcher.plainTokens?.(this)?.slice() ?? walk(plain, matcher, this.emptyMask());
    walk(others, matcher, mask);
    for (const id of endTokens) {
      if (matcher.done) allow(mask, id);
      else mask[id >> 5] &= ~(1 << (id & 31));
    }
    return mask.some((bits) => bits !== 0) ? new Uint8Array(mask.buffer) : undefined;
  }

  after(matcher: Matcher, id: number): Matcher | undefined {
    let place: Matcher | undefined = matcher;
    for (const byte of bytesOf(this.index.table, id)) place = place?.step(byte);
    return place;
  }

  takenBy(matcher: Matcher): Uint32Array {
    return this.remember(matcher, () => walk(this.index.plain, matcher, this.emptyMask()));
  }

  upTo(characters: number): Uint32Array {
    const { lengths } = this.index;
    return this.remember(Math.min(characters, this.longest), () => {
      const mask = this.emptyMask();
      for (let id = 0; id < lengths.length; id++) if (lengths[id] > 0 && lengths[id] <= characters) allow(mask, id);
      return mask;
    });
  }

  private emptyMask(): Uint32Array {
    return new Uint32Array(Math.ceil(this.index.table.size / 32));
  }

  private remember(key: Matcher | number, make: () => Uint32Array): Uint32Array {
    const mask = this.remembered.get(key) ?? make();
    if (this.remembered.size >= MAX_REMEMBERED_MASKS) this.remembered.clear();
    this.remembered.set(key, mask);
    return mask;
  }
}
