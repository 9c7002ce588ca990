// Which replica a prompt goes to: the one that would be done with it soonest. That is the one which has its prefix,
// unless that one is much busier.
import { sum } from "../../shared/sum.js";
import type { Engine } from "../engine/engine.js";
import type { Sequence } from "../engine/sequence.js";

/** What a reply is taken to cost those beside it, in tokens of prompt. A shorter prefix does not outweigh one stream. */
const REPLY_COST_TOKENS = 128;

function costOn({ admission, passes, ring }: Engine, { tokens, scoring }: Sequence): number {
  const others = [...admission.running, ...admission.waiting];
  const backlog = sum(others.map(({ unsent, job }) => REPLY_COST_TOKENS + (job.follows ? 0 : unsent)));
  const own = REPLY_COST_TOKENS + tokens.length - (scoring ? 0 : admission.cachedTokensOf(tokens));
  return (backlog + passes.rows + own) / ring.speed;
}

export function chooseReplica(engines: readonly Engine[], sequence: Sequence): Engine {
  if (engines.length === 1) return engines[0];
  const costs = engines.map((engine) => costOn(engine, sequence));
  return engines[costs.indexOf(Math.min(...costs))];
}
