// Puts replies under a grammar.
import { invalid } from "../../../shared/errors.js";
import type { Constraint } from "../../engine/job.js";
import { THINK_END } from "../reasoning.js";
import type { ReplyRequest } from "../reply.js";
import type { TextGenerator } from "../text-generator.js";
import type { TextModel } from "../text-model.js";
import type { Grammar } from "./grammars.js";

/** A client's own grammar, and the stops that it sent with it. */
export interface Gbnf {
  readonly gbnf: string;
  readonly stop: readonly string[];
}

export type Constrained = Pick<ReplyRequest, "constraints" | "stop" | "minTokens" | "ignoreEos">;

/** A reply that begins by thinking is free until it stops, but cannot end. */
function afterThinking(constraint: Constraint, free: Uint8Array, { tokenizer }: TextModel): Constraint {
  let thought: string | undefined = "";
  return {
    first: free,
    async after(token) {
      if (thought === undefined) return constraint.after(token);
      thought = thought.slice(-THINK_END.length) + Buffer.from(tokenizer.bytesOf(token)).toString("latin1");
      if (!thought.includes(THINK_END)) return free;
      thought = undefined;
      return constraint.first;
    },
  };
}

/** Settings for `count` replies. Only the grammar ends one, or a reply that finished might not be valid. */
export function constrained(grammar: Grammar, text: TextModel, count: number, thinking: boolean): Constrained {
  const free = new Uint8Array(grammar.first.length).fill(0xff);
  for (const id of grammar.endTokens) free[id >> 3] &= ~(1 << (id & 7));
  const constraints = Array.from({ length: count }, () => {
    const constraint = { first: grammar.first, after: grammar.follow() };
    return thinking ? afterThinking(constraint, free, text) : constraint;
  });
  return { constraints, stop: [], minTokens: 0, ignoreEos: false };
}

export function checkEndTokens(endTokens: readonly number[], param: string): void {
  if (endTokens.length === 0) throw invalid(`This model has no end token, so it cannot follow '${param}'.`, { param });
}

/** Settings for `count` completions under a client's grammar, which is kept until `signal` aborts. */
export async function underGrammar(
  { text, grammars }: TextGenerator,
  { gbnf, stop }: Gbnf,
  count: number,
  signal: AbortSignal,
  extraEndTokens: readonly number[] = [],
): Promise<Constrained> {
  const endTokens = [...text.endTokens, ...extraEndTokens];
  checkEndTokens(endTokens, "grammar");
  const grammar = await grammars.open({ gbnf, endTokens }, "grammar", signal);
  return { ...constrained(grammar, text, count, false), stop };
}
