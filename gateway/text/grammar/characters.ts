// Places in a text that must match an automaton and have a length within bounds. Length is counted here, beside the
// automaton, so a long limit costs nothing.
import type { Automaton, State } from "./automaton.js";
import { MAX_CODE_POINT } from "./expression.js";
import type { Matcher, PlainTokens } from "./matcher.js";

/** A text that must still grow by more than this is taken to be able to. */
const MAX_PROVEN_LENGTH = 500;
/** The least code point that needs each number of continuation bytes. */
const LEAST_CODE_POINTS = [0, 0x80, 0x800, 0x10000];

/** A place between two characters. As a matcher it reads them in UTF-8. */
export abstract class Characters implements Matcher {
  abstract readonly done: boolean;
  abstract after(codePoint: number): Characters | undefined;
  /** Whether any code point from `low` to `high` may come next. */
  abstract allows(low: number, high: number): boolean;

  step(byte: number): Characters | PartOfCharacter | undefined {
    if (byte < 0x80) return this.after(byte);
    if (byte < 0xc2 || byte > 0xf4) return undefined;
    const bytesLeft = byte < 0xe0 ? 1 : byte < 0xf0 ? 2 : 3;
    return partOf(this, byte & (0x3f >> bytesLeft), bytesLeft, LEAST_CODE_POINTS[bytesLeft]);
  }

  plainTokens(tokens: PlainTokens): Uint32Array {
    return tokens.takenBy(this);
  }
}

export class PartOfCharacter implements Matcher {
  readonly done = false;

  constructor(
    private readonly before: Characters,
    private readonly bits: number,
    private readonly bytesLeft: number,
    private readonly least: number,
  ) {}

  step(byte: number): Characters | PartOfCharacter | undefined {
    if (byte >> 6 !== 0b10) return undefined;
    const bits = (this.bits << 6) | (byte & 0x3f);
    return this.bytesLeft === 1 ? this.before.after(bits) : partOf(this.before, bits, this.bytesLeft - 1, this.least);
  }
}

function partOf(before: Characters, bits: number, bytesLeft: number, least: number): PartOfCharacter | undefined {
  const low = Math.max(bits << (6 * bytesLeft), least);
  const high = Math.min(((bits + 1) << (6 * bytesLeft)) - 1, MAX_CODE_POINT);
  return low <= high && before.allows(low, high) ? new PartOfCharacter(before, bits, bytesLeft, least) : undefined;
}

class Place extends Characters {
  /** By class of character; null where no valid text goes on. */
  private readonly next: (Place | null)[] = [];

  constructor(
    private readonly texts: Texts,
    private readonly state: State,
    /** How many more characters there must be, and may be. */
    private readonly min: number,
    private readonly max: number,
  ) {
    super();
  }

  get done(): boolean {
    return this.min === 0 && this.texts.automaton.accepts(this.state);
  }

  after(codePoint: number): Place | undefined {
    const { alphabet } = this.texts.automaton;
    return this.afterClass(alphabet.classes[alphabet.runOf(codePoint)]);
  }

  allows(low: number, high: number): boolean {
    const { alphabet } = this.texts.automaton;
    for (let run = alphabet.runOf(low); run < alphabet.starts.length && alphabet.starts[run] <= high; run++)
      if (this.afterClass(alphabet.classes[run])) return true;
    return false;
  }

  override plainTokens(tokens: PlainTokens): Uint32Array {
    return this.texts.automaton.acceptsAll(this.state) ? tokens.upTo(this.max) : tokens.takenBy(this);
  }

  private afterClass(kind: number): Place | undefined {
    if (kind < 0) return undefined;
    if (this.next[kind] === undefined) {
      const state = this.texts.automaton.after(this.state, kind);
      this.next[kind] = this.texts.at(state, Math.max(0, this.min - 1), this.max - 1) ?? null;
    }
    return this.next[kind] ?? undefined;
  }
}

/** The texts that one automaton accepts. A place is offered only if some valid text goes through it. */
export class Texts {
  private readonly places = new Map<string, Place | undefined>();

  /** `finite`: the automaton's states can be searched. A recursive grammar's cannot, but has no dead ends. */
  constructor(
    readonly automaton: Automaton,
    private readonly finite: boolean,
  ) {}

  start(minLength = 0, maxLength = Infinity): Characters | undefined {
    return this.at(this.automaton.start, minLength, maxLength);
  }

  at(state: State, min: number, max: number): Place | undefined {
    if (min > max || this.automaton.rejectsAll(state)) return undefined;
    const key = `${state.id} ${min} ${max}`;
    if (this.places.has(key)) return this.places.get(key);
    const place = new Place(this, state, min, max);
    const distance = this.finite ? this.automaton.distance(state) : 0;
    const canEnd =
      Number.isFinite(distance) &&
      distance <= max &&
      (distance >= min || min > MAX_PROVEN_LENGTH || place.allows(0, MAX_CODE_POINT));
    this.places.set(key, canEnd ? place : undefined);
    return canEnd ? place : undefined;
  }
}

class Avoiding extends Characters {
  readonly done: boolean;
  /** The rest of each text to avoid, by its next character. */
  private readonly rests = new Map<number, string[]>();
  private readonly firsts: readonly number[];
  private readonly next = new Map<number, Characters | undefined>();

  constructor(
    private readonly inner: Characters,
    texts: readonly string[],
  ) {
    super();
    this.done = inner.done && !texts.includes("");
    for (const text of texts) {
      const first = text.codePointAt(0);
      if (first === undefined) continue;
      const rest = text.slice(String.fromCodePoint(first).length);
      if (!this.rests.get(first)?.push(rest)) this.rests.set(first, [rest]);
    }
    this.firsts = [...this.rests.keys()].sort((a, b) => a - b);
  }

  after(codePoint: number): Characters | undefined {
    const inner = this.inner.after(codePoint);
    const rests = this.rests.get(codePoint);
    if (!inner || !rests) return inner;
    if (!this.next.has(codePoint)) this.next.set(codePoint, avoiding(inner, rests));
    return this.next.get(codePoint);
  }

  allows(low: number, high: number): boolean {
    const firsts = this.firsts.filter((first) => low <= first && first <= high);
    const gaps = [...firsts, high + 1].map((first, index) => [(firsts[index - 1] ?? low - 1) + 1, first - 1]);
    return (
      gaps.some(([from, to]) => from <= to && this.inner.allows(from, to)) || firsts.some((first) => this.after(first))
    );
  }
}

/** The texts that go on from `place`, but for `texts`. */
export function avoiding(place: Characters, texts: readonly string[]): Characters | undefined {
  if (texts.length === 0) return place;
  const narrowed = new Avoiding(place, texts);
  return narrowed.done || narrowed.allows(0, MAX_CODE_POINT) ? narrowed : undefined;
}
