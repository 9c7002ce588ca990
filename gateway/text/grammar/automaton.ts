// A deterministic automaton for an expression, built only as far as it is used. A state is a Brzozowski derivative:
// what the rest of the text must be. That handles lookahead and recursive rules, and never backtracks.
import { type Expression, includes, MAX_CODE_POINT, partsOf, type Range } from "./expression.js";

/** A set of texts. Equal terms are one object. */
type Term = { readonly id: number } & (
  | { readonly kind: "anything" | "nothing" }
  /** `expression`, of whose items or repeats `done` are behind us, and then `rest`. */
  | { readonly kind: "then"; readonly expression: Expression; readonly done: number; readonly rest: Term }
  | { readonly kind: "any" | "all"; readonly terms: readonly Term[] }
  | { readonly kind: "not"; readonly term: Term }
);

const ANYTHING: Term = { id: 0, kind: "anything" };
const NOTHING: Term = { id: 1, kind: "nothing" };
/** Stands for the character before a text's first, and after its last. */
const EDGE = -1;
const WORD: readonly Range[] = [
  [0x30, 0x39],
  [0x41, 0x5a],
  [0x5f, 0x5f],
  [0x61, 0x7a],
];
const SURROGATES: Range = [0xd800, 0xdfff];
/** Past this, a search for the nearest end gives up and takes it to be just beyond. */
const MAX_SEARCHED_STATES = 4000;

export interface State {
  readonly id: number;
  readonly term: Term;
  /** Stands for the last character, as far as assertions can tell. */
  readonly previous: number;
  /** By class of character. */
  readonly next: State[];
  accepts?: boolean;
  /** The fewest characters after which the text can end. */
  distance?: number;
}

/** Code points that no set in an expression tells apart make one class. */
export class Alphabet {
  /** A member of each class. */
  readonly examples: number[] = [];
  /** Where each run of code points of one class begins. */
  readonly starts: number[];
  /** Each run's class; -1 for surrogates, which are not characters. */
  readonly classes: number[];

  constructor(sets: readonly (readonly Range[])[]) {
    const distinct = [...new Map(sets.map((ranges) => [ranges.join(), ranges])).values()];
    const edges = [...distinct.flat(), SURROGATES].flatMap(([low, high]) => [low, high + 1]);
    this.starts = [...new Set([0, ...edges])].filter((start) => start <= MAX_CODE_POINT).sort((a, b) => a - b);
    const signatures = this.starts.map(() => "");
    for (const [index, ranges] of distinct.entries()) {
      for (const [low, high] of ranges)
        for (let run = this.runOf(low); this.starts[run] <= high; run++) signatures[run] += ` ${index}`;
    }
    const known = new Map<string, number>();
    this.classes = this.starts.map((start, run) => {
      if (includes([SURROGATES], start)) return -1;
      const kind = known.get(signatures[run]) ?? this.examples.push(start) - 1;
      known.set(signatures[run], kind);
      return kind;
    });
  }

  runOf(codePoint: number): number {
    let [low, high] = [0, this.starts.length - 1];
    while (low < high) {
      const middle = (low + high + 1) >> 1;
      if (this.starts[middle] <= codePoint) low = middle;
      else high = middle - 1;
    }
    return low;
  }
}

function once(make: () => Term): () => Term {
  let made: Term | undefined;
  return () => {
    made ??= make();
    return made;
  };
}

/** Accepts the texts that begin with a match of its expression. */
export class Automaton {
  readonly alphabet: Alphabet;
  readonly start: State;
  private readonly ids: ReadonlyMap<Expression, number>;
  private readonly seesWords: boolean;
  private readonly terms = new Map<string, Term>();
  private readonly states = new Map<string, State>();

  constructor(expression: Expression) {
    const parts = [...partsOf(expression)];
    this.ids = new Map(parts.map((part, id) => [part, id]));
    this.seesWords = parts.some(({ kind }) => kind === "boundary");
    const sets = parts.flatMap((part) => (part.kind === "set" ? [part.ranges] : []));
    this.alphabet = new Alphabet(this.seesWords ? [...sets, WORD] : sets);
    this.start = this.state(this.followed(expression, 0, ANYTHING), EDGE);
  }

  /** `kind` is a class of the alphabet. */
  after(state: State, kind: number): State {
    const character = this.alphabet.examples[kind];
    const previous = this.seesWords && includes(WORD, character) ? WORD[0][0] : 0;
    state.next[kind] ??= this.state(this.derive(state.term, state.previous, character), previous);
    return state.next[kind];
  }

  accepts(state: State): boolean {
    state.accepts ??= this.derive(state.term, state.previous, EDGE) === ANYTHING;
    return state.accepts;
  }

  acceptsAll({ term }: State): boolean {
    return term === ANYTHING;
  }

  rejectsAll({ term }: State): boolean {
    return term === NOTHING;
  }

  /** The fewest characters after which the text can end, or Infinity. */
  distance(from: State): number {
    if (from.distance !== undefined) return from.distance;
    const parents = new Map<State, State | undefined>([[from, undefined]]);
    for (const state of parents.keys()) {
      if (this.accepts(state) || parents.size > MAX_SEARCHED_STATES) {
        let distance = 0;
        for (let on: State | undefined = state; on; on = parents.get(on), distance++) on.distance ??= distance;
        return distance - 1;
      }
      for (const kind of this.alphabet.examples.keys()) {
        const next = this.after(state, kind);
        if (next.distance !== Infinity && !parents.has(next)) parents.set(next, state);
      }
    }
    for (const state of parents.keys()) state.distance = Infinity;
    return Infinity;
  }

  private state(term: Term, previous: number): State {
    const key = `${term.id} ${previous}`;
    const state = this.states.get(key) ?? { id: this.states.size, term, previous, next: [] };
    this.states.set(key, state);
    return state;
  }

  private intern(key: string, make: (id: number) => Term): Term {
    const term = this.terms.get(key) ?? make(this.terms.size + 2);
    this.terms.set(key, term);
    return term;
  }

  private followed(expression: Expression, done: number, rest: Term): Term {
    if (expression.kind === "sequence" && done === expression.items.length) return rest;
    if (expression.kind === "repeat" && done === expression.max) return rest;
    const key = `${this.ids.get(expression)} ${done} ${rest.id}`;
    return this.intern(key, (id) => ({ id, kind: "then", expression, done, rest }));
  }

  private join(kind: "any" | "all", given: readonly Term[]): Term {
    const [decisive, neutral] = kind === "any" ? [ANYTHING, NOTHING] : [NOTHING, ANYTHING];
    const distinct = new Set(given.flatMap((term) => (term.kind === kind ? term.terms : term)));
    distinct.delete(neutral);
    if (distinct.has(decisive)) return decisive;
    const terms = (kind === "any" ? this.factored(distinct) : [...distinct]).sort((a, b) => a.id - b.id);
    if (terms.length <= 1) return terms[0] ?? neutral;
    return this.intern(`${kind} ${terms.map(({ id }) => id)}`, (id) => ({ id, kind, terms }));
  }

  /** Alternatives that begin alike become one, or they would double with each level that a text is nested. */
  private factored(terms: ReadonlySet<Term>): Term[] {
    const byStart = new Map<string, Term>();
    for (const term of terms) {
      const start = term.kind === "then" ? `${this.ids.get(term.expression)} ${term.done}` : `${term.id}`;
      const twin = byStart.get(start);
      const alike = term.kind === "then" && twin?.kind === "then";
      byStart.set(
        start,
        alike ? this.followed(term.expression, term.done, this.join("any", [twin.rest, term.rest])) : term,
      );
    }
    return [...byStart.values()];
  }

  private not(term: Term): Term {
    if (term === ANYTHING || term === NOTHING) return term === ANYTHING ? NOTHING : ANYTHING;
    return term.kind === "not" ? term.term : this.intern(`not ${term.id}`, (id) => ({ id, kind: "not", term }));
  }

  /** What must follow `character` for the text to be in `root`. After EDGE, that is anything or nothing. */
  private derive(root: Term, previous: number, character: number): Term {
    const derived = new Map<Term, Term>();
    const derive = (term: Term): Term => {
      let result = derived.get(term);
      if (result) return result;
      if (term.kind === "then") result = enter(term.expression, term.done, term.rest, () => derive(term.rest));
      else if (term.kind === "not") result = this.not(derive(term.term));
      else result = "terms" in term ? this.join(term.kind, term.terms.map(derive)) : term;
      derived.set(term, result);
      return result;
    };

    /** `skipped` gives the result for when `expression` matches no text. */
    const enter = (expression: Expression, done: number, rest: Term, skipped: () => Term): Term => {
      switch (expression.kind) {
        case "set":
          return includes(expression.ranges, character) ? rest : NOTHING;
        case "start":
          return previous === EDGE ? skipped() : NOTHING;
        case "end":
          return character === EDGE ? skipped() : NOTHING;
        case "boundary":
          return (includes(WORD, previous) === includes(WORD, character)) === expression.negated ? skipped() : NOTHING;
        case "rule":
          return enter(expression.item, 0, rest, skipped);
        case "choice":
          return this.join(
            "any",
            expression.items.map((item) => enter(item, 0, rest, skipped)),
          );
        case "lookahead": {
          const ahead = derive(this.followed(expression.item, 0, ANYTHING));
          return this.join("all", [expression.negated ? this.not(ahead) : ahead, skipped()]);
        }
        case "sequence": {
          if (done === expression.items.length) return skipped();
          const later = once(() => enter(expression, done + 1, rest, skipped));
          return enter(expression.items[done], 0, this.followed(expression, done + 1, rest), later);
        }
        case "repeat": {
          const { item, min, max } = expression;
          if (done === max) return skipped();
          const again = this.followed(expression, max === Infinity ? Math.min(done + 1, min) : done + 1, rest);
          if (done >= min) return this.join("any", [skipped(), enter(item, 0, again, () => NOTHING)]);
          const later = once(() => enter(expression, done + 1, rest, skipped));
          return enter(item, 0, again, later);
        }
      }
    };
    return derive(root);
  }
}
