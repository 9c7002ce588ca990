// Reads a schema's regular expression.
import { type AST, RegExpParser } from "@eslint-community/regexpp";
import { Automaton } from "./automaton.js";
import {
  ANY_CHARACTER,
  choice,
  complement,
  EMPTY,
  type Expression,
  MAX_CODE_POINT,
  type Range,
  sequence,
} from "./expression.js";
import { standardPattern } from "./pattern-dialects.js";

const MAX_KNOWN_SETS = 1000;

const knownSets = new Map<string, Range[]>();
let everyCharacter: string[] | undefined;

/** What a pattern of one character matches. Only the engine's own tables know Unicode's properties and cases. */
function scan(source: string, flags: string): Range[] {
  const key = `${flags}/${source}`;
  const known = knownSets.get(key);
  if (known) return known;
  const run = (from: number, to: number): string =>
    String.fromCodePoint(...Array.from({ length: to - from }, (_, index) => from + index));
  // Unicode's other planes hold only private, unassigned and invisible characters, which are left out.
  everyCharacter ??= Array.from({ length: 0x34000 / 0x800 }, (_, block) =>
    block * 0x800 === 0xd800 ? "" : run(block * 0x800, (block + 1) * 0x800),
  );
  const pattern = new RegExp(`(?:${source})+`, `gu${flags}`);
  const ranges = everyCharacter.flatMap((block) =>
    (block.match(pattern) ?? []).map((found): Range => {
      const first = found.codePointAt(0) ?? 0;
      return [first, first + found.length / (first > 0xffff ? 2 : 1) - 1];
    }),
  );
  // Taking the complement twice joins the ranges that meet at the edge of a block.
  const joined = complement(complement(ranges));
  if (knownSets.size >= MAX_KNOWN_SETS) knownSets.clear();
  knownSets.set(key, joined);
  return joined;
}

function rangesOf(node: AST.Node, flags: string): readonly Range[] {
  if (node.type === "CharacterSet" && node.kind === "any")
    return flags.includes("s") ? [[0, MAX_CODE_POINT]] : complement(scan("[\\n\\r\\u2028\\u2029]", ""));
  if (node.type === "CharacterSet" && "negate" in node && node.negate)
    return complement(scan(`[^${node.raw}]`, flags.replace(/[ms]/g, "")));
  if (node.type === "CharacterClass") {
    const ranges = node.elements.flatMap((element) => rangesOf(element, flags));
    return node.negate ? complement(ranges) : ranges;
  }
  if (node.type !== "Character" && node.type !== "CharacterClassRange") return scan(node.raw, flags);
  const [low, high] = node.type === "Character" ? [node.value, node.value] : [node.min.value, node.max.value];
  const cases = flags.includes("i") ? scan(`[\\u{${low.toString(16)}}-\\u{${high.toString(16)}}]`, "i") : [];
  // The long s and the kelvin sign are cases of ASCII letters to some engines only.
  return [[low, high], ...cases.filter(([first]) => high > 0x7f || first <= 0x7f)];
}

export class Pattern {
  /** Matches no text itself, and holds where the pattern is found anywhere in what follows. */
  readonly search: Expression;
  /** False if `search` lets through too much, for a backreference or a lookbehind. `test` is always exact. */
  exact = true;
  private readonly source: string;
  private readonly flags: string;
  private automaton: Automaton | undefined;

  /** Throws if `given` is not a regular expression. */
  constructor(readonly given: string) {
    const { source, flags } = standardPattern(given);
    this.source = source;
    this.flags = flags;
    const { alternatives } = new RegExpParser().parsePattern(this.source, 0, this.source.length, { unicode: true });
    const skip: Expression = { kind: "repeat", item: ANY_CHARACTER, min: 0, max: Infinity };
    const found = alternatives.map((each) => {
      const expression = this.read(each, this.flags);
      return each.raw.startsWith("^") ? expression : sequence([skip, expression]);
    });
    this.search = { kind: "lookahead", item: choice(found), negated: false };
    // An engine that cannot run what the parser read says so now.
    if (!this.exact) new RegExp(this.source, `u${this.flags}`);
  }

  test(text: string): boolean {
    if (!this.exact) return new RegExp(this.source, `u${this.flags}`).test(text);
    this.automaton ??= new Automaton(this.search);
    const { alphabet, start } = this.automaton;
    let state = start;
    for (const character of text.toWellFormed())
      state = this.automaton.after(state, alphabet.classes[alphabet.runOf(character.codePointAt(0) ?? 0)]);
    return this.automaton.accepts(state);
  }

  /** `negated`: inside a negative lookahead, where letting more through means matching less. */
  private read(node: AST.Alternative | AST.Element, flags: string, negated = false): Expression {
    const options = (alternatives: AST.Alternative[], own = flags, inverts = false): Expression =>
      choice(alternatives.map((each) => this.read(each, own, negated !== inverts)));
    switch (node.type) {
      case "Alternative":
        return sequence(node.elements.map((element) => this.read(element, flags, negated)));
      case "CapturingGroup":
        return options(node.alternatives);
      case "Group": {
        const { add, remove } = node.modifiers ?? {};
        const holds = (flag: string): boolean =>
          (flags + (add?.raw ?? "")).includes(flag) && !remove?.raw.includes(flag);
        return options(node.alternatives, [..."is"].filter(holds).join(""));
      }
      case "Quantifier":
        return { kind: "repeat", item: this.read(node.element, flags, negated), min: node.min, max: node.max };
      case "Backreference": {
        const groups = [node.resolved].flat().filter(({ end }) => end <= node.start);
        this.exact = false;
        return negated ? choice([]) : choice([EMPTY, ...groups.map((group) => this.read(group, flags))]);
      }
      case "Assertion":
        if (node.kind === "word") return { kind: "boundary", negated: node.negate };
        if (node.kind === "lookahead")
          return { kind: "lookahead", item: options(node.alternatives, flags, node.negate), negated: node.negate };
        if (node.kind !== "lookbehind") return { kind: node.kind };
        this.exact = false;
        return negated ? choice([]) : EMPTY;
      default:
        return { kind: "set", ranges: rangesOf(node, flags) };
    }
  }
}
