// Chooses the context of a model whose user named none: as much as fits, without slowing the ring much. It is pure.
import { rangeWork } from "../../shared/model/footprint.js";
import { DIRECT_CALL_TOKENS } from "../../shared/step-limits.js";
import { sum } from "../../shared/sum.js";
import { bestFit, type Candidate, canFit, type Fit } from "./placement.js";
import { plannedBytes } from "./plan.js";
import { leastKvTokens, mostKvTokens, type Requirements, withContext } from "./requirements.js";
import { speedsOf } from "./speeds.js";

/** Coarse, so that a little more or less free memory gives the same context. */
const STEP_TOKENS = 2048;
/** A pool whose context grows too may take this many times the usual share of spare memory. */
const SHARE_OVER_POOL = 1.8;
/** A longer context may push layers to slower nodes. More slowdown is accepted up to the length that agents need. */
const AGENT_TOKENS = 32_768;
const MOST_SLOWDOWN = { forAgent: 2, beyond: 1.25 };

export interface ContextBounds {
  /** The context so far. It is kept if it fits at all, since replies under way may need it. */
  readonly keptTokens?: number;
  readonly mostTokens?: number;
}

/** The longest context up to `most` that `fits`, to a whole step, or else `least`. */
export function longestContext(
  least: number,
  most: number,
  fits: (contextTokens: number) => boolean,
  stepTokens = STEP_TOKENS,
): number {
  if (most <= least) return least;
  if (fits(most)) return most;
  let [low, high] = [Math.floor(least / stepTokens), Math.ceil(most / stepTokens)];
  while (high - low > 1) {
    const middle = Math.floor((low + high) / 2);
    if (fits(middle * stepTokens)) low = middle;
    else high = middle;
  }
  return Math.max(least, low * stepTokens);
}

/** What `fit` takes of one pool of memory. */
function bytesIn(pool: string, { stages, kvTokens }: Fit<Candidate>, requirements: Requirements): number {
  const own = stages.filter(({ node }) => node.memory.some(({ id }) => id === pool));
  return sum(own.map(({ node, layers }) => plannedBytes(requirements, kvTokens + DIRECT_CALL_TOKENS, node, layers)));
}

/** The shortest context that a model accepts in order to share memory with another. Below that, they take turns. */
export function withHalfContext(requirements: Requirements, contextTokens: number): Requirements {
  const tokens = STEP_TOKENS * Math.floor(contextTokens / 2 / STEP_TOKENS);
  const { longer } = requirements;
  return longer && tokens > requirements.contextTokens
    ? { ...withContext(requirements, tokens), longer }
    : requirements;
}

/** The nodes with what `fit` needs of their memory, and `share` of the rest. */
function withShare(
  nodes: readonly Candidate[],
  fit: Fit<Candidate>,
  requirements: Requirements,
  share: number,
): Candidate[] {
  const least = { ...fit, kvTokens: leastKvTokens(requirements) };
  return nodes.map((node) => ({
    ...node,
    memory: node.memory.map(({ id, bytes }) => ({
      id,
      bytes: Math.floor(share * bytes + (1 - share) * bytesIn(id, least, requirements)),
    })),
  }));
}

/** `bestFit` at the longest context that memory and speed allow. If the context is fixed, it is just `bestFit`. */
export function longestFit<Node extends Candidate>(
  nodes: readonly Node[],
  requirements: Requirements,
  spareShare: number,
  { keptTokens = 0, mostTokens = Infinity }: ContextBounds = {},
): Fit<Node> | undefined {
  const shortest = bestFit(nodes, requirements, spareShare);
  const { longer, contextTokens: floor, kvTokens = Infinity, footprints } = requirements;
  if (!shortest || !longer || spareShare === 0) return shortest;

  function able<Each extends Candidate>(team: readonly Each[], contextTokens: number): [Each[], Requirements] {
    const wanted = withContext(requirements, contextTokens);
    return [team.filter((node) => mostKvTokens(node, wanted) >= leastKvTokens(wanted)), wanted];
  }
  function fits(team: readonly Candidate[], contextTokens: number): boolean {
    const [holders, wanted] = able(team, contextTokens);
    return holders.length > 0 && canFit(holders, wanted);
  }
  const found = new Map<number, Fit<Node> | undefined>([[floor, shortest]]);
  function fitAt(contextTokens: number): Fit<Node> | undefined {
    if (!found.has(contextTokens)) found.set(contextTokens, bestFit(...able(nodes, contextTokens), spareShare));
    return found.get(contextTokens);
  }
  const speeds = new Map(speedsOf(nodes).map((speed, index) => [nodes[index], speed]));
  const timeOf = (fit: Fit<Node> | undefined): number =>
    fit
      ? sum(fit.stages.map(({ node, layers }) => rangeWork(footprints.cpu, layers) / (speeds.get(node) ?? 0)))
      : Infinity;
  const isQuick = (contextTokens: number): boolean =>
    timeOf(fitAt(contextTokens)) <=
    MOST_SLOWDOWN[contextTokens <= AGENT_TOKENS ? "forAgent" : "beyond"] * timeOf(shortest);

  const most = Math.min(longer.mostTokens, kvTokens, mostTokens);
  const least = longestContext(floor, Math.min(keptTokens, most), (tokens) => fits(nodes, tokens));
  const lean = withShare(nodes, shortest, requirements, SHARE_OVER_POOL * spareShare);
  const fitting = longestContext(least, most, (tokens) => fits(lean, tokens));
  const fit = fitAt(longestContext(least, fitting, isQuick)) ?? shortest;
  if (requirements.kvTokens !== undefined) return fit;
  // The pool's part beyond one context comes out of the same share.
  const wanted = withContext(requirements, fit.contextTokens);
  const isLean = (tokens: number): boolean =>
    lean.every(({ memory }) =>
      memory.every(({ id, bytes }) => bytesIn(id, { ...fit, kvTokens: tokens }, wanted) <= bytes),
    );
  return { ...fit, kvTokens: longestContext(fit.contextTokens, fit.kvTokens, isLean) };
}
