// Which node holds which layers: a pure function of the nodes' memory and speed.
import { type Kernels, traitsOf } from "../../shared/devices.js";
import { counted, formatBytes } from "../../shared/format.js";
import type { MemoryPool } from "../../shared/generated/ring_service.js";
import { type Footprint, maxPoolTokens, poolTokensFor, rangeBytes, rangeWork } from "../../shared/model/footprint.js";
import { formatLayers, type LayerRange } from "../../shared/model/layers.js";
import { DIRECT_CALL_TOKENS } from "../../shared/step-limits.js";
import { shareMemory } from "./budgets.js";

export const OBJECTIVES = ["throughput", "latency"] as const;
export type Objective = (typeof OBJECTIVES)[number];

/** Speeds within this ratio count as equal, so that noise in measuring them does not move layers. */
const SAME_SPEED_RATIO = 1.25;

export interface Candidate {
  readonly memory: readonly MemoryPool[];
  readonly flops: number;
  readonly device: string;
  readonly threads: number;
  readonly pinned?: LayerRange;
}

export interface Demand {
  readonly footprints: Readonly<Record<Kernels, Footprint>>;
  readonly contextTokens: number;
  /** Absent: sized from memory. */
  readonly kvTokens?: number;
  readonly objective: Objective;
}

export interface Placed<Node> {
  readonly node: Node;
  readonly layers: LayerRange;
}

export type Placement<Node> =
  | { readonly fits: true; readonly stages: readonly Placed<Node>[]; readonly kvTokens: number }
  | { readonly fits: false; readonly missingBytes: number; readonly reason: string };

interface Rated<Node> {
  readonly node: Node;
  readonly footprint: Footprint;
  readonly bytes: number;
  readonly flops: number;
}

/** The best way found to cover the layers from some point on. */
interface Tail<Node> {
  readonly missingBytes: number;
  readonly count: number;
  readonly slowest: number;
  readonly total: number;
  readonly squares: number;
  readonly stage?: { readonly rated: Rated<Node>; readonly layers: LayerRange; readonly rest: Tail<Node> };
}

const RANKS: Record<Objective, (tail: Tail<unknown>) => number[]> = {
  throughput: (tail) => [tail.missingBytes, -tail.count, tail.slowest, tail.squares],
  latency: (tail) => [tail.missingBytes, tail.count, tail.total],
};

function better<Node>(
  objective: Objective,
  a: Tail<Node> | undefined,
  b: Tail<Node> | undefined,
): Tail<Node> | undefined {
  if (!a || !b) return a ?? b;
  const [ranksA, ranksB] = [RANKS[objective](a), RANKS[objective](b)];
  const differs = ranksA.findIndex((rank, index) => Math.abs(rank - ranksB[index]) > 1e-9 * Math.abs(rank));
  return differs >= 0 && ranksB[differs] < ranksA[differs] ? b : a;
}

function leastPoolTokens({ kvTokens, contextTokens }: Demand): number {
  return (kvTokens ?? contextTokens) + DIRECT_CALL_TOKENS;
}

function mostPoolTokens({ device }: Candidate, { footprints }: Demand): number {
  const traits = traitsOf(device);
  return maxPoolTokens(footprints[traits.kernels], traits);
}

/** Why a node can hold no layer of this ring however much memory it has. */
export function unsuitable(node: Candidate, demand: Demand): string | undefined {
  const most = mostPoolTokens(node, demand);
  if (most >= leastPoolTokens(demand)) return undefined;
  return `a ${node.device} buffer holds ${most - DIRECT_CALL_TOKENS} tokens of this model's KV at most; lower --context or --kv-tokens`;
}

function rate<Node extends Candidate>(nodes: readonly Node[], { footprints }: Demand): Rated<Node>[] {
  const budgets = shareMemory(nodes.map((node) => node.memory));
  // Like nodes on one machine are equally fast; they differ only in how they disturbed each other's measurement.
  const kind = ({ memory, device, threads }: Node): string => `${memory[0].id} ${device} ${threads}`;
  const speeds = nodes.map((node) =>
    Math.max(...nodes.filter((other) => kind(other) === kind(node)).map(({ flops }) => flops)),
  );
  const tiers: number[] = [];
  for (const flops of speeds.toSorted((a, b) => b - a)) {
    if (flops * SAME_SPEED_RATIO < (tiers.at(-1) ?? Infinity)) tiers.push(flops);
  }
  return nodes.map((node, index) => ({
    node,
    footprint: footprints[traitsOf(node.device).kernels],
    bytes: budgets[index],
    flops: Math.min(...tiers.filter((tier) => tier >= speeds[index])),
  }));
}

/** Dynamic programming over (next free node, next layer), for one order of the free nodes. Any may be left out. */
function solve<Node extends Candidate>(
  free: readonly Rated<Node>[],
  pinned: readonly Rated<Node>[],
  demand: Demand,
): Tail<Node> | undefined {
  const { objective } = demand;
  const layerCount = demand.footprints.cpu.layers;
  const poolTokens = leastPoolTokens(demand);
  const pinAt = new Map(pinned.map((rated) => [rated.node.pinned?.start, rated]));

  function prepend(rated: Rated<Node>, layers: LayerRange, rest: Tail<Node> | undefined): Tail<Node> | undefined {
    if (!rest) return undefined;
    const time = rangeWork(rated.footprint, layers) / rated.flops;
    return {
      missingBytes: rest.missingBytes + Math.max(0, rangeBytes(rated.footprint, layers, poolTokens) - rated.bytes),
      count: rest.count + 1,
      slowest: Math.max(rest.slowest, time),
      total: rest.total + time,
      squares: rest.squares + time * time,
      stage: { rated, layers, rest },
    };
  }

  let later: (Tail<Node> | undefined)[] = [];
  for (let index = free.length; index >= 0; index--) {
    const tails: (Tail<Node> | undefined)[] = [];
    tails[layerCount] = { missingBytes: 0, count: 0, slowest: 0, total: 0, squares: 0 };
    for (let start = layerCount - 1; start >= 0; start--) {
      const pin = pinAt.get(start);
      if (pin?.node.pinned) tails[start] = prepend(pin, pin.node.pinned, tails[pin.node.pinned.end]);
      if (pin || index === free.length) continue;
      for (let end = start + 1; end <= layerCount; end++) {
        tails[start] = better(objective, tails[start], prepend(free[index], { start, end }, later[end]));
        if (pinAt.has(end)) break;
      }
      tails[start] = better(objective, tails[start], later[start]);
    }
    later = tails;
  }
  return later[0];
}

/** The order given, and two that put the roomiest nodes at the ends, where the embedding and the head go. */
function ordersOf<Node>(free: readonly Rated<Node>[]): (readonly Rated<Node>[])[] {
  const [roomiest, ...rest] = free.toSorted((a, b) => b.bytes - a.bytes);
  if (rest.length === 0) return [free];
  return [free, [...rest, roomiest], [...rest, roomiest].reverse()];
}

function placeAll<Node extends Candidate>(nodes: readonly Node[], demand: Demand): Placement<Node> {
  const { contextTokens, objective } = demand;
  const footprint = demand.footprints.cpu;
  const pinned: Rated<Node>[] = [];
  const free: Rated<Node>[] = [];
  for (const rated of rate(nodes, demand)) {
    const range = rated.node.pinned;
    const clashes = ({ node }: Rated<Node>): boolean =>
      !!range && !!node.pinned && range.start < node.pinned.end && node.pinned.start < range.end;
    // A node pinned to layers that an earlier one has pinned is its standby.
    if (!range) free.push(rated);
    else if (!pinned.some(clashes)) pinned.push(rated);
  }

  const best = ordersOf(free).reduce<Tail<Node> | undefined>(
    (found, order) => better(objective, found, solve(order, pinned, demand)),
    undefined,
  );
  if (!best) {
    const gaps = gapsBetween(
      pinned.flatMap(({ node }) => node.pinned ?? []),
      footprint.layers,
    );
    const missingBytes = gaps.reduce((bytes, gap) => bytes + rangeBytes(footprint, gap, leastPoolTokens(demand)), 0);
    const reason = `too few nodes to hold layers ${gaps.map(formatLayers).join(", ")}, which need ${formatBytes(missingBytes)} of memory`;
    return { fits: false, missingBytes, reason };
  }
  if (best.missingBytes > 0) {
    const reason =
      `the model does not fit on ${counted(nodes.length, "node")}: ${formatBytes(best.missingBytes)} ` +
      "of memory is missing; add a node, or lower --context, --kv-tokens or --quant";
    return { fits: false, missingBytes: best.missingBytes, reason };
  }

  const stages: Placed<Node>[] = [];
  let kvTokens = Infinity;
  for (let stage = best.stage; stage; stage = stage.rest.stage) {
    const { rated, layers } = stage;
    const directBytes = (layers.end - layers.start) * rated.footprint.kvBytes * DIRECT_CALL_TOKENS;
    stages.push({ node: rated.node, layers });
    kvTokens = Math.min(
      kvTokens,
      poolTokensFor(rated.footprint, layers, rated.bytes - directBytes, contextTokens),
      mostPoolTokens(rated.node, demand) - DIRECT_CALL_TOKENS,
    );
  }
  return { fits: true, stages, kvTokens: demand.kvTokens ?? kvTokens };
}

function gapsBetween(ranges: readonly LayerRange[], layers: number): LayerRange[] {
  const sorted = ranges.toSorted((a, b) => a.start - b.start);
  const starts = [0, ...sorted.map((range) => range.end)];
  return starts
    .map((start, index) => ({ start, end: sorted[index]?.start ?? layers }))
    .filter(({ start, end }) => start < end);
}

/** Stages follow the order of `nodes` unless another order is better. Nodes in no stage are standbys. */
export function place<Node extends Candidate>(nodes: readonly Node[], demand: Demand): Placement<Node> {
  // Nodes that share memory each pay for a process and scratch, so fewer of them may fit where all do not.
  const all = placeAll(nodes, demand);
  if (all.fits && demand.objective === "throughput") return all;
  const bestFirst = nodes.toSorted((a, b) => Number(!!b.pinned) - Number(!!a.pinned) || b.flops - a.flops);
  const onePerMachine = nodes.filter(
    (node) => node.pinned || node === bestFirst.find((other) => other.memory[0].id === node.memory[0].id),
  );
  if (onePerMachine.length === nodes.length) return all;
  const fewer = placeAll(onePerMachine, demand);
  return fewer.fits && (!all.fits || fewer.stages.length < all.stages.length) ? fewer : all;
}
