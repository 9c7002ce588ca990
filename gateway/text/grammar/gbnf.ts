// Reads GBNF, llama.cpp's notation for grammars.
import { invalid } from "../../../shared/errors.js";
import { quote } from "../../../shared/format.js";
import {
  ANY_CHARACTER,
  choice,
  complement,
  type Expression,
  MAX_CODE_POINT,
  partsOf,
  type Range,
  sequence,
} from "./expression.js";

type Rule = Extract<Expression, { kind: "rule" }>;

const UNDEFINED = choice([]);
const ESCAPES: Record<string, string> = { t: "\t", r: "\r", n: "\n" };
const REPEATS: Record<string, [number, number]> = { "*": [0, Infinity], "+": [1, Infinity], "?": [0, 1] };

class Reader {
  readonly rules = new Map<string, Rule>();
  private at = 0;

  constructor(private readonly source: string) {
    for (this.skipSpace(); this.at < source.length; this.skipSpace()) {
      const [, name] = this.take(/([\w-]+)\s*::=/y) ?? this.fail("expected a rule, such as root ::= ...");
      this.rule(name).item = this.alternatives();
    }
  }

  private fail(why: string): never {
    const line = this.source.slice(0, this.at).split("\n").length;
    throw invalid(`line ${line}, at ${quote(this.source.slice(this.at, this.at + 20))}: ${why}`);
  }

  private take(pattern: RegExp): RegExpExecArray | undefined {
    pattern.lastIndex = this.at;
    const match = pattern.exec(this.source);
    if (match) this.at = pattern.lastIndex;
    return match ?? undefined;
  }

  private skipSpace(): void {
    while (this.take(/\s+|#.*/y));
  }

  private rule(name: string): Rule {
    const rule = this.rules.get(name) ?? { kind: "rule", name, item: UNDEFINED };
    this.rules.set(name, rule);
    return rule;
  }

  private alternatives(): Expression {
    const options: Expression[] = [];
    do {
      const items: Expression[] = [];
      for (let item = this.item(); item; item = this.item()) items.push(this.repeated(item));
      options.push(sequence(items));
    } while (this.take(/\|/y));
    return choice(options);
  }

  private item(): Expression | undefined {
    this.skipSpace();
    // A name before ::= begins the next rule.
    const [name] = this.take(/[\w-]+(?![\w-]|\s*::=)/y) ?? [];
    if (name) return this.rule(name);
    if (this.take(/\./y)) return ANY_CHARACTER;
    if (this.take(/"/y)) return this.text();
    if (this.take(/\[/y)) return this.set();
    if (this.take(/(?=!?<)/y)) this.fail("tokens cannot be named; write their text in quotes");
    if (!this.take(/\(/y)) return undefined;
    const group = this.alternatives();
    return this.take(/\)/y) ? group : this.fail("expected )");
  }

  private repeated(item: Expression): Expression {
    this.skipSpace();
    const match = this.take(/[*+?]|\{\s*(\d+)\s*(,\s*(\d*)\s*)?\}/y);
    if (!match) return item;
    const [mark, from, comma, to] = match;
    const [min, max] = REPEATS[mark] ?? [Number(from), Number(comma ? to || Infinity : from)];
    if (min > max) this.fail(`the counts in ${mark} are the wrong way round`);
    return this.repeated({ kind: "repeat", item, min, max });
  }

  private text(): Expression {
    const items: Expression[] = [];
    while (!this.take(/"/y)) {
      const codePoint = this.character('"');
      items.push({ kind: "set", ranges: [[codePoint, codePoint]] });
    }
    return sequence(items);
  }

  private set(): Expression {
    const negated = this.take(/\^/y);
    const ranges: Range[] = [];
    while (!this.take(/\]/y)) {
      const low = this.character("]");
      const high = this.take(/-(?!\])/y) ? this.character("]") : low;
      if (high < low) this.fail("the range before this is the wrong way round");
      ranges.push([low, high]);
    }
    return { kind: "set", ranges: negated ? complement(ranges) : ranges };
  }

  private character(closing: string): number {
    const [hex] = this.take(/\\(?:x[\da-fA-F]{2}|u[\da-fA-F]{4}|U[\da-fA-F]{8})/y) ?? [];
    if (hex) {
      const codePoint = Number.parseInt(hex.slice(2), 16);
      return codePoint <= MAX_CODE_POINT ? codePoint : this.fail(`${hex} is not a character`);
    }
    const [text, escaped] =
      this.take(/\\([trn]|\W)|[^\\]/uy) ??
      this.fail(this.at < this.source.length ? "unknown escape" : `expected ${closing}`);
    return (escaped ? (ESCAPES[escaped] ?? escaped) : text).codePointAt(0) ?? 0;
  }
}

/** A fixed point: adds each rule for which `holds` is true, given the rules found so far, until there are no more. */
function closure(rules: readonly Rule[], holds: (rule: Rule, found: ReadonlySet<Rule>) => boolean): Set<Rule> {
  const found = new Set<Rule>();
  for (let size = -1; size < found.size; ) {
    size = found.size;
    for (const rule of rules) if (!found.has(rule) && holds(rule, found)) found.add(rule);
  }
  return found;
}

/** Whether an expression can be finished using only the rules `usable`, and with `empty`, no characters. */
function canFinish(expression: Expression, usable: ReadonlySet<Rule>, empty: boolean): boolean {
  const inner = (item: Expression): boolean => canFinish(item, usable, empty);
  if (expression.kind === "rule") return usable.has(expression);
  if (expression.kind === "repeat") return expression.min === 0 || inner(expression.item);
  if (expression.kind === "sequence") return expression.items.every(inner);
  if (expression.kind === "choice") return expression.items.some(inner);
  return !empty && expression.kind === "set" && expression.ranges.length > 0;
}

/** The rules that an expression may enter before it has read a character. */
function leadingRules(expression: Expression, nullable: ReadonlySet<Rule>): Rule[] {
  if (expression.kind === "rule") return [expression];
  if (expression.kind === "repeat") return leadingRules(expression.item, nullable);
  if (!("items" in expression)) return [];
  const { kind, items } = expression;
  const firstSolid = kind === "sequence" ? items.findIndex((item) => !canFinish(item, nullable, true)) : -1;
  return (firstSolid < 0 ? items : items.slice(0, firstSolid + 1)).flatMap((item) => leadingRules(item, nullable));
}

function checkRules(rules: readonly Rule[]): void {
  const missing = rules.find(({ item }) => item === UNDEFINED);
  if (missing) throw invalid(`the rule ${quote(missing.name)} is not defined`);
  const nullable = closure(rules, ({ item }, found) => canFinish(item, found, true));
  const grounded = closure(rules, ({ item }, found) => leadingRules(item, nullable).every((rule) => found.has(rule)));
  const circular = rules.find((rule) => !grounded.has(rule));
  if (circular) throw invalid(`the rule ${quote(circular.name)} is left-recursive; write it with * or + instead`);
  const finite = closure(rules, ({ item }, found) => canFinish(item, found, false));
  const endless = rules.find((rule) => !finite.has(rule));
  if (endless) throw invalid(`the rule ${quote(endless.name)} can never be finished`);
}

/** Matches a whole text. Throws the reason if `source` is not a grammar that can be followed. */
export function readGbnf(source: string): Expression {
  const root = new Reader(source).rules.get("root");
  if (!root) throw invalid("it has no rule named root");
  // Innermost first, so that an error names the rule at fault and not one that uses it.
  checkRules([...partsOf(root)].filter((part) => part.kind === "rule").reverse());
  return sequence([root, { kind: "end" }]);
}
