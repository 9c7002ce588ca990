// Reads the values of a GGUF header in turn, and trusts none of its lengths.
import { invalid } from "../../errors.js";

/** Of all the lists in one header. Gemma's tokens, scores, types and merges come to 1.3 million. */
const MAX_ITEMS = 2 ** 22;
const [STRING, LIST] = [8, 9];

type Scalar = number | boolean;

/** By their numbers in the format. Integers above 2⁵³ lose their last digits, and no limit lets one pass. */
const SCALARS: Readonly<Record<number, readonly [number, (bytes: Buffer, at: number) => Scalar] | undefined>> = {
  0: [1, (bytes, at) => bytes.readUInt8(at)],
  1: [1, (bytes, at) => bytes.readInt8(at)],
  2: [2, (bytes, at) => bytes.readUInt16LE(at)],
  3: [2, (bytes, at) => bytes.readInt16LE(at)],
  4: [4, (bytes, at) => bytes.readUInt32LE(at)],
  5: [4, (bytes, at) => bytes.readInt32LE(at)],
  6: [4, (bytes, at) => bytes.readFloatLE(at)],
  7: [1, (bytes, at) => bytes[at] !== 0],
  10: [8, (bytes, at) => Number(bytes.readBigUInt64LE(at))],
  11: [8, (bytes, at) => Number(bytes.readBigInt64LE(at))],
  12: [8, (bytes, at) => bytes.readDoubleLE(at)],
};

/** The header goes on past the bytes that have been read, to `end` at least. */
export class NeedsBytes extends Error {
  constructor(readonly end: number) {
    super(`the header goes on to byte ${end}`);
  }
}

export class Cursor {
  at = 0;
  private items = 0;

  constructor(
    private readonly bytes: Buffer,
    private readonly file: string,
  ) {}

  malformed(problem: string): Error {
    return invalid(`${this.file} is malformed: ${problem}`);
  }

  u32(): number {
    return this.bytes.readUInt32LE(this.take(4));
  }

  u64(): number {
    const at = this.take(8);
    return this.bytes.readUInt32LE(at) + this.bytes.readUInt32LE(at + 4) * 2 ** 32;
  }

  /** A leading byte-order mark stays, since some tokens begin with one. */
  string(): string {
    const start = this.take(this.u64());
    return this.bytes.toString("utf8", start, this.at);
  }

  /** A value, after its type. */
  value(): unknown {
    const type = this.u32();
    if (type !== LIST) return this.item(type);
    const [itemType, length] = [this.u32(), this.u64()];
    this.items += length;
    if (this.items > MAX_ITEMS) throw this.malformed(`its lists have more than ${MAX_ITEMS} items, at byte ${this.at}`);
    const list: unknown[] = [];
    while (list.length < length) list.push(this.item(itemType));
    return list;
  }

  private item(type: number): string | Scalar {
    if (type === STRING) return this.string();
    const scalar = SCALARS[type];
    if (!scalar) throw this.malformed(`a value before byte ${this.at} has the type ${type}`);
    return scalar[1](this.bytes, this.take(scalar[0]));
  }

  /** Returns where the bytes begin. */
  private take(length: number): number {
    if (this.at + length > this.bytes.length) throw new NeedsBytes(this.at + length);
    this.at += length;
    return this.at - length;
  }
}
