// Divides the nodes among one model's replicas, in the memory that other models leave. It is pure.
import { sum } from "../../shared/sum.js";
import type { Candidate } from "../ring/placement.js";
import { speedsOf } from "../ring/speeds.js";
import type { Holding, Ledger } from "./ledger.js";

export const MAX_REPLICAS = 16;
/** KV pools that are sized from memory take this share of what is spare, and leave the rest for later models. */
export const SPARE_SHARE = 0.5;
/** `auto` makes no replica that is more than this many times slower than the fastest. */
const MAX_AUTO_UNEVENNESS = 3;

export type Replicas = number | "auto";

export interface Wanted<Node, Placed> {
  readonly replicas: Replicas;
  /** The share of spare memory that a KV pool may take when it is sized from memory. */
  readonly spareShare: number;
  /** Whether `place` would succeed, at less cost. */
  fits(team: readonly Node[], ledger: Ledger): boolean;
  place(team: readonly Node[], ledger: Ledger, spareShare: number): Placed | undefined;
  holdingsOf(placed: Placed): Holding[];
}

export function mostReplicas(replicas: Replicas): number {
  return replicas === "auto" ? MAX_REPLICAS : replicas;
}

/** Gives each node that is in no team yet, the heaviest first, to the team that weighs least. */
function deal<Node>(
  nodes: readonly Node[],
  seeds: readonly (readonly Node[])[],
  weightOf: (node: Node) => number,
): Node[][] {
  const teams = seeds.map((seed) => new Set(seed));
  const weights = seeds.map((seed) => sum(seed.map(weightOf)));
  const free = nodes.filter((node) => !teams.some((team) => team.has(node)));
  for (const node of free.toSorted((a, b) => weightOf(b) - weightOf(a))) {
    const lightest = weights.indexOf(Math.min(...weights));
    teams[lightest].add(node);
    weights[lightest] += weightOf(node);
  }
  return teams.map((team) => nodes.filter((node) => team.has(node)));
}

function sharePool(a: readonly Candidate[], b: readonly Candidate[]): boolean {
  const ids = new Set(a.flatMap(({ memory }) => memory.map(({ id }) => id)));
  return b.some(({ memory }) => memory.some(({ id }) => ids.has(id)));
}

/** Teams on one machine share its memory, so each is first placed with the least KV, and then given a share of the rest. */
function placeTeams<Node extends Candidate, Placed>(
  teams: readonly (readonly Node[])[],
  wanted: Wanted<Node, Placed>,
  ledger: Ledger,
): Placed[] | undefined {
  if (!teams.every((team) => team.length > 0 && wanted.fits(team, ledger))) return undefined;
  const placed: Placed[] = [];
  function place(index: number, spareShare: number): Placed | undefined {
    const others = placed.flatMap((other, at) => (at === index ? [] : wanted.holdingsOf(other)));
    return wanted.place(teams[index], ledger.take(others), spareShare);
  }
  const sharers = teams.map((team) => teams.filter((other) => sharePool(team, other)).length);
  for (const index of teams.keys()) {
    const found = place(index, sharers[index] > 1 ? 0 : wanted.spareShare);
    if (!found) return undefined;
    placed.push(found);
  }
  for (const index of teams.keys()) {
    if (sharers[index] > 1) placed[index] = place(index, wanted.spareShare / sharers[index]) ?? placed[index];
  }
  return placed;
}

export interface Previous<Node> {
  /** Each replica's nodes so far, the one most worth keeping first. */
  readonly teams: readonly (readonly Node[])[];
  /** How many of the first must stay exactly as they are. */
  readonly fixed: number;
}

/**
 * As many of the wanted replicas as fit, with no node in two, in the order of `previous`. Replicas keep their nodes
 * unless more of them fit another way.
 */
export function allocate<Node extends Candidate, Placed>(
  nodes: readonly Node[],
  wanted: Wanted<Node, Placed>,
  previous: Previous<Node>,
  ledger: Ledger,
): Placed[] {
  const speeds = new Map(speedsOf(nodes).map((speed, index) => [nodes[index], speed]));
  const speedOf = (node: Node): number => speeds.get(node) ?? 0;
  const roomOf = ({ memory }: Node): number => Math.min(...ledger.left(memory).map(({ bytes }) => bytes));
  function isEven(teams: readonly Node[][]): boolean {
    const totals = teams.map((team) => sum(team.map(speedOf)));
    return Math.max(...totals) <= MAX_AUTO_UNEVENNESS * Math.min(...totals);
  }

  const keptBy = (index: number): Node[] => nodes.filter((node) => previous.teams[index]?.includes(node));
  const fixed = Array.from({ length: previous.fixed }, (_, index) => keptBy(index));
  const others = nodes.filter((node) => !fixed.some((team) => team.includes(node)));
  const most = Math.min(mostReplicas(wanted.replicas), fixed.length + others.length);
  for (let count = most; count > Math.max(1, fixed.length); count--) {
    const kept = Array.from({ length: count - fixed.length }, (_, index) => keptBy(fixed.length + index));
    const fresh = kept.map(() => []);
    for (const seeds of [kept, fresh]) {
      for (const weightOf of [speedOf, roomOf]) {
        const teams = [...fixed, ...deal(others, seeds, weightOf)];
        const placed = wanted.replicas !== "auto" || isEven(teams) ? placeTeams(teams, wanted, ledger) : undefined;
        if (placed) return placed;
      }
    }
  }
  if (fixed.length > 0) return placeTeams(fixed, wanted, ledger) ?? [];
  const single = wanted.place(nodes, ledger, wanted.spareShare);
  return single ? [single] : [];
}
