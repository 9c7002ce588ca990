// A matcher is a place in a grammar. It never changes, so trying a token costs no undoing.

/** What a matcher needs of the vocabulary to say in one go which plain tokens it takes. */
export interface PlainTokens {
  /** The plain tokens that `matcher` takes, a bit for each. They are remembered, so the caller must not change them. */
  takenBy(matcher: Matcher): Uint32Array;
  upTo(characters: number): Uint32Array;
}

export interface Matcher {
  /** Whether the text may end here. */
  readonly done: boolean;
  /** The place after `byte`, or undefined if no valid text goes on that way. */
  step(byte: number): Matcher | undefined;
  /** Inside a string, which no plain token can end: a quicker way to what stepping through them all would give. */
  plainTokens?(tokens: PlainTokens): Uint32Array | undefined;
}

export const END: Matcher = { done: true, step: () => undefined };
export const ANYTHING: Matcher = { done: true, step: () => ANYTHING };

/** Dropping a reading of an ambiguous text only narrows what may follow. */
const MAX_READINGS = 1024;
/** Without a bound, a model may pad a value with whitespace for ever. */
const MAX_INDENT = 24;

class Either implements Matcher {
  constructor(readonly options: readonly Matcher[]) {}

  get done(): boolean {
    return this.options.some(({ done }) => done);
  }

  step(byte: number): Matcher | undefined {
    let taken: Matcher[] | undefined;
    for (const option of this.options) {
      const next = option.step(byte);
      if (!next) continue;
      taken ??= [];
      taken.push(next);
    }
    return taken && either(taken);
  }

  plainTokens(tokens: PlainTokens): Uint32Array | undefined {
    let mask: Uint32Array | undefined;
    for (const more of new Set(this.options.map((option) => option.plainTokens?.(tokens)))) {
      if (!more) return undefined;
      mask ??= new Uint32Array(more.length);
      for (let word = 0; word < mask.length; word++) mask[word] |= more[word];
    }
    return mask;
  }
}

export function either(options: readonly (Matcher | undefined)[]): Matcher | undefined {
  if (options.length <= 1) return options[0];
  const distinct = new Set(options.flatMap((option) => (option instanceof Either ? option.options : (option ?? []))));
  const [first] = distinct;
  return distinct.size <= 1 ? first : new Either([...distinct].slice(0, MAX_READINGS));
}

/** Made when it is first reached, so that a recursive grammar is unfolded only as far as a reply goes. */
export function lazy(make: () => Matcher | undefined): Matcher {
  return new Lazy(make);
}

class Lazy implements Matcher {
  private made: Matcher | undefined;

  constructor(private readonly make: () => Matcher | undefined) {}

  private get matcher(): Matcher {
    this.made ??= this.make() ?? { done: false, step: () => undefined };
    return this.made;
  }

  get done(): boolean {
    return this.matcher.done;
  }

  step(byte: number): Matcher | undefined {
    return this.matcher.step(byte);
  }
}

export interface Literal {
  readonly bytes: Uint8Array;
  readonly next: Matcher;
}

class Literals implements Matcher {
  readonly done = false;
  private branches: Map<number, Matcher> | undefined;

  constructor(
    private readonly options: readonly Literal[],
    private readonly at: number,
  ) {}

  step(byte: number): Matcher | undefined {
    this.branches ??= this.branch();
    return this.branches.get(byte);
  }

  private branch(): Map<number, Matcher> {
    const groups = new Map<number, Literal[]>();
    for (const option of this.options) {
      const byte = option.bytes[this.at];
      if (!groups.get(byte)?.push(option)) groups.set(byte, [option]);
    }
    const branches = new Map<number, Matcher>();
    for (const [byte, group] of groups) {
      const next = literals(group, this.at + 1);
      if (next) branches.set(byte, next);
    }
    return branches;
  }
}

/** Any one of some fixed texts, of which `at` bytes have been read. */
export function literals(options: readonly Literal[], at = 0): Matcher | undefined {
  const longer = options.filter(({ bytes }) => bytes.length > at);
  const ended = options.filter(({ bytes }) => bytes.length === at).map(({ next }) => next);
  return either(longer.length > 0 ? [...ended, new Literals(longer, at)] : ended);
}

export function literal(text: string | Uint8Array, next: Matcher): Matcher {
  const bytes = typeof text === "string" ? Buffer.from(text) : text;
  return bytes.length === 0 ? next : new Literals([{ bytes, next }], 0);
}

class Spaces implements Matcher {
  readonly done = false;

  constructor(
    private readonly next: Matcher,
    private readonly count: number,
  ) {}

  step(byte: number): Matcher | undefined {
    const isSpace = byte === 0x20 || byte === 0x09 || (byte === 0x0a && this.count === 0);
    if (!isSpace) return this.next.step(byte);
    return this.count <= MAX_INDENT ? new Spaces(this.next, this.count + 1) : undefined;
  }
}

/** An optional line break and indent, and then what `make` gives. */
export function spaced(make: () => Matcher | undefined): Matcher {
  return new Spaces(lazy(make), 0);
}

class Recorded implements Matcher {
  private after: { readonly matcher: Matcher | undefined } | undefined;

  constructor(
    private readonly inner: Matcher,
    /** A character for each byte so far. */
    private readonly bytes: string,
    private readonly nextFor: (value: unknown) => Matcher | undefined,
  ) {}

  get done(): boolean {
    return this.close()?.done ?? false;
  }

  step(byte: number): Matcher | undefined {
    const inner = this.inner.step(byte);
    if (!inner) return this.close()?.step(byte);
    const next = new Recorded(inner, this.bytes + String.fromCharCode(byte), this.nextFor);
    return inner === END ? next.close() : next;
  }

  plainTokens(tokens: PlainTokens): Uint32Array | undefined {
    return this.inner.plainTokens?.(tokens);
  }

  private close(): Matcher | undefined {
    if (!this.inner.done) return undefined;
    this.after ??= { matcher: this.nextFor(JSON.parse(Buffer.from(this.bytes, "latin1").toString())) };
    return this.after.matcher;
  }
}

/** A JSON value, matched by `inner` up to END. What follows depends on it; with nothing to follow, it cannot close. */
export function recorded(inner: Matcher, nextFor: (value: unknown) => Matcher | undefined): Matcher {
  return new Recorded(inner, "", nextFor);
}
