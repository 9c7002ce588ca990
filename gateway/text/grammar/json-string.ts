// A JSON string: quotes and escapes around characters that something else judges.
import { Characters, type PartOfCharacter } from "./characters.js";
import { MAX_CODE_POINT, type Range } from "./expression.js";
import { literal, type Matcher, type PlainTokens } from "./matcher.js";

const [QUOTE, BACKSLASH] = [0x22, 0x5c];
const SHORT_ESCAPES = new Map([...'"\\/bfnrt'].map((letter, index) => [letter, '"\\/\b\f\n\r\t'.charCodeAt(index)]));
/** Printable ASCII is left out: a model kept from the token that it wants would only get lost in such escapes. */
const ESCAPED_UNITS: readonly Range[] = [
  [0, 0x1f],
  [0x7f, 0xffff],
];
/** After a backslash: the start of one escape by number, or of a surrogate pair of them. */
const LONG_ESCAPE = /^u(?:[\da-fA-F]{0,4}|[dD][89abAB][\da-fA-F]{2}\\(?:u(?:[dD](?:[c-fC-F][\da-fA-F]{0,2})?)?)?)$/;

function unitsOf(digits: string): Range {
  return [Number.parseInt(digits.padEnd(4, "0"), 16), Number.parseInt(digits.padEnd(4, "f"), 16)];
}

function overlap(a: Range, b: Range): Range {
  return [Math.max(a[0], b[0]), Math.min(a[1], b[1])];
}

/** The code points that an escape which begins with `text` may yet stand for. */
function codePointsOf(text: string): Range[] {
  const first = unitsOf(text.slice(1, 5));
  const high = overlap(first, [0xd800, 0xdbff]);
  const low = overlap(unitsOf(text.slice(7)), [0xdc00, 0xdfff]);
  const paired = (end: 0 | 1): number => 0x10000 + ((high[end] - 0xd800) << 10) + low[end] - 0xdc00;
  const ranges = ESCAPED_UNITS.map((units) => overlap(first, units));
  if (high[0] <= high[1]) ranges.push([paired(0), paired(1)]);
  return ranges.filter(([from, to]) => from <= to);
}

class Escape implements Matcher {
  readonly done = false;

  constructor(
    private readonly place: Characters,
    private readonly next: Matcher,
    /** What has followed the backslash. */
    private readonly text: string,
  ) {}

  step(byte: number): Matcher | undefined {
    const text = this.text + String.fromCharCode(byte);
    const short = SHORT_ESCAPES.get(text);
    if (short !== undefined) return this.after(short);
    if (!LONG_ESCAPE.test(text)) return undefined;
    const ranges = codePointsOf(text).filter(([low, high]) => this.place.allows(low, high));
    if (ranges.length === 0) return undefined;
    const whole = text.length === (ranges[0][0] > 0xffff ? "ud83d\\ude00" : "u00e9").length;
    return whole ? this.after(ranges[0][0]) : new Escape(this.place, this.next, text);
  }

  private after(codePoint: number): Matcher | undefined {
    const place = this.place.after(codePoint);
    return place && new Inside(place, this.next);
  }
}

class Inside implements Matcher {
  readonly done = false;

  constructor(
    private readonly place: Characters | PartOfCharacter,
    private readonly next: Matcher,
  ) {}

  step(byte: number): Matcher | undefined {
    const { place } = this;
    if (byte < 0x20) return undefined;
    if (byte === QUOTE) return place.done ? this.next : undefined;
    if (byte === BACKSLASH)
      return place instanceof Characters && needsEscapes(place) ? new Escape(place, this.next, "") : undefined;
    const after = place.step(byte);
    return after === place ? this : after && new Inside(after, this.next);
  }

  plainTokens(tokens: PlainTokens): Uint32Array | undefined {
    return this.place instanceof Characters ? this.place.plainTokens(tokens) : undefined;
  }
}

function needsEscapes(place: Characters): boolean {
  return (
    place.allows(0x7f, MAX_CODE_POINT) || place.allows(0, 0x1f) || Boolean(place.after(QUOTE) ?? place.after(BACKSLASH))
  );
}

export function jsonString(start: Characters, next: Matcher): Matcher {
  return literal('"', new Inside(start, next));
}
