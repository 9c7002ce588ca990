// Parses a large body whose bulk is pictures. Its long strings are cut out and parsed one at a time, so no turn of the
// event loop deals with more than one picture, or than the usual limit of text.
import { randomUUID } from "node:crypto";

const [QUOTE, BACKSLASH] = [0x22, 0x5c];
/** A shorter picture counts as text. */
const LONG_STRING_BYTES = 4096;

export class LongStrings {
  /** The JSON so far, with a stand-in for each long string. */
  readonly outline: Buffer[] = [];
  outlineBytes = 0;
  /** Each one's JSON, in pieces. */
  readonly strings: Buffer[][] = [];
  private readonly standIn = randomUUID();
  /** What earlier chunks had of the string that is open. */
  private open: Buffer[] | undefined;
  private openBytes = 0;
  private escaped = false;

  push(chunk: Buffer): void {
    let kept = 0;
    let opening = 0;
    for (let at = 0; at < chunk.length; at++) {
      const byte = chunk[at];
      if (this.escaped) this.escaped = false;
      else if (byte === BACKSLASH) this.escaped = true;
      else if (byte === QUOTE && !this.open) {
        [this.open, this.openBytes, opening] = [[], 0, at];
      } else if (byte === QUOTE && this.open) {
        if (this.openBytes + at - opening >= LONG_STRING_BYTES) {
          const index = this.strings.push([...this.open, chunk.subarray(opening, at + 1)]) - 1;
          this.keep(chunk.subarray(kept, opening), Buffer.from(`"${this.standIn}${index}"`));
          kept = at + 1;
        } else this.keep(...this.open);
        this.open = undefined;
      }
    }
    this.keep(chunk.subarray(kept, this.open ? opening : chunk.length));
    this.open?.push(chunk.subarray(opening));
    this.openBytes += chunk.length - opening;
  }

  /**
   * Calls `restore` for each stand-in in the parsed outline, with its string's index and a path such as
   * `messages.0.content`, and puts the result in its place. A key's path is that of its object.
   */
  restored(value: unknown, restore: (index: number, path: string) => string, path = ""): unknown {
    if (typeof value === "string")
      return value.startsWith(this.standIn) ? restore(Number(value.slice(this.standIn.length)), path) : value;
    if (typeof value !== "object" || value === null) return value;
    const inner = (key: string | number, item: unknown): unknown =>
      typeof item === "number" ? item : this.restored(item, restore, path ? `${path}.${key}` : String(key));
    if (Array.isArray(value)) return value.map((item, index) => inner(index, item));
    return Object.fromEntries(
      Object.entries(value).map(([key, item]) => [this.restored(key, restore, path), inner(key, item)]),
    );
  }

  private keep(...pieces: Buffer[]): void {
    for (const piece of pieces) {
      this.outline.push(piece);
      this.outlineBytes += piece.length;
    }
  }
}
