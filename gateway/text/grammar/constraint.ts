// Puts replies under a grammar.
import { invalid } from "../../../shared/errors.js";
import type { Constraint } from "../../engine/job.js";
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

/** The thought that a reply begins in. */
export interface Thought {
  readonly end: string;
  /** Markers that count only as their special tokens. */
  readonly exactMarkers: readonly string[];
}

/** A thought is free, but it cannot end the reply, nor leave by any marker but its own end. */
function maskInThought(grammar: Grammar, { end, exactMarkers }: Thought, { tokenizer }: TextModel): Uint8Array {
  const others = exactMarkers.filter((marker) => marker !== end).flatMap((marker) => tokenizer.idOf(marker) ?? []);
  const mask = new Uint8Array(grammar.first.length).fill(0xff);
  for (const id of [...grammar.endTokens, ...others]) mask[id >> 3] &= ~(1 << (id & 7));
  return mask;
}

function afterThought(
  constraint: Constraint,
  free: Uint8Array,
  thought: Thought,
  { tokenizer }: TextModel,
): Constraint {
  const { end, exactMarkers } = thought;
  const endToken = exactMarkers.includes(end) ? tokenizer.idOf(end) : undefined;
  let recent = "";
  let ended = false;
  return {
    first: free,
    async after(token) {
      if (ended) return constraint.after(token);
      recent = recent.slice(-end.length) + Buffer.from(tokenizer.bytesOf(token)).toString("latin1");
      ended = endToken === undefined ? recent.includes(end) : token === endToken;
      return ended ? constraint.first : free;
    },
  };
}

/** Settings for `count` replies. Only the grammar ends one, or a reply that finished might not be valid. */
export function constrained(grammar: Grammar, text: TextModel, count: number, thought?: Thought): Constrained {
  const free = thought && maskInThought(grammar, thought, text);
  const constraints = Array.from({ length: count }, () => {
    const constraint = { first: grammar.first, after: grammar.follow() };
    return thought && free ? afterThought(constraint, free, thought, text) : constraint;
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
  return { ...constrained(grammar, text, count), stop };
}
