// Which node holds which layers: a pure function of the nodes' memory and speed.
import { counted, formatBytes } from "../../shared/format.js";
import type { MemoryPool } from "../../shared/generated/ring_service.js";
import { type Footprint, poolTokensFor, rangeBytes, rangeKvBytes } from "../../shared/model/footprint.js";
import { formatLayers, type LayerRange } from "../../shared/model/layers.js";
import type { Portion } from "../../shared/model/portion.js";
import { DIRECT_CALL_TOKENS } from "../../shared/step-limits.js";
import { sum } from "../../shared/sum.js";
import { shareMemory } from "./budgets.js";
import type { Pace } from "./group-times.js";
import {
  footprintOn,
  type Holder,
  leastKvTokens,
  mostKvTokens,
  type PoolSize,
  type Requirements,
} from "./requirements.js";
import { speedsOf } from "./speeds.js";
import {
  cheapestSplit,
  isFeasible,
  isLess,
  type Lineup,
  leastBottleneck,
  Prices,
  type Seat,
  type Split,
  type StageCost,
  timeOf,
} from "./split.js";

/** For `throughput`: slower nodes must add half as much throughput, in percent, as they add to a step's time. */
const STEP_TIME_WEIGHT = 0.5;
/** For `throughput`: small enough that it only evens out splits whose total time is equal. */
const UNEVENNESS_WEIGHT = 1e-3;
/** For `latency`: a hop counts as this share of the time that the fastest node would take for the whole model. */
const HOP_COST = 0.1;
/** No one is advised to lower a context that is already this short. */
const SHORT_CONTEXT_TOKENS = 256;

export interface Candidate extends Holder {
  readonly memory: readonly MemoryPool[];
  readonly flops: number;
  readonly threads: number;
  readonly pinned?: LayerRange;
  readonly pace?: Pace;
  /** For `throughput`, it gets layers however slow it is, if memory allows. */
  readonly required?: boolean;
}

/** What came of a wish for tensor-parallel groups. */
export interface Grouping {
  /** Set when there are none. */
  readonly whyPlain?: string;
  /** For one stream: its time for a token, and how many times faster that is than without groups. */
  readonly prediction?: { readonly tokenMs: number; readonly gain: number };
}

/** The members of a group are neighbours in a list of these, and have the same layers. */
export interface StageOf<Node> {
  readonly node: Node;
  readonly layers: LayerRange;
  readonly slice?: Portion;
}

export interface Fit<Node> extends PoolSize {
  readonly fits: true;
  readonly stages: readonly StageOf<Node>[];
  readonly grouping?: Grouping;
}

export interface Shortfall {
  readonly fits: false;
  readonly missingBytes: number;
  readonly reason: string;
}

export type Placement<Node> = Fit<Node> | Shortfall;

/** A seat before memory is shared out, which depends on who else is seated. */
type Rated<Node> = Omit<Seat<Node>, "bytes">;

function leastPoolTokens(requirements: Requirements): number {
  return leastKvTokens(requirements) + DIRECT_CALL_TOKENS;
}

function holdsItsPin({ node, prices, pinned }: Rated<Candidate>): boolean {
  return !!pinned && node.memory.every(({ bytes }) => bytes >= prices.bytesOf(pinned.start, pinned.end));
}

/** Speeds are scaled so that a time of 1 is about what the fastest node takes for the whole model. */
function rate<Node extends Candidate>(nodes: readonly Node[], requirements: Requirements): Rated<Node>[] {
  const { footprints } = requirements;
  const byFootprint = new Map<Footprint, Prices>();
  const speeds = speedsOf(nodes);
  const scale = sum(footprints.cpu.blocks.map(({ work }) => work)) / Math.max(...speeds);
  const all = nodes.map((node, index): Rated<Node> => {
    const footprint = footprintOn(node, requirements);
    const prices = byFootprint.get(footprint) ?? new Prices(footprint, leastPoolTokens(requirements));
    byFootprint.set(footprint, prices);
    return { node, prices, flops: scale * speeds[index], pinned: node.pinned };
  });
  const rated: Rated<Node>[] = [];
  for (const each of all) {
    const { pinned } = each;
    // A node pinned to layers that an earlier one has pinned, or to the very range of a better one, is its standby.
    const clashes = ({ pinned: other }: Rated<Node>): boolean =>
      !!pinned && !!other && pinned.start < other.end && other.start < pinned.end;
    const isBetter = (other: Rated<Node>): boolean =>
      other.pinned?.start === pinned?.start &&
      other.pinned?.end === pinned?.end &&
      (holdsItsPin(other) === holdsItsPin(each) ? other.flops > each.flops : holdsItsPin(other));
    if (!pinned || !(rated.some(clashes) || all.some(isBetter))) rated.push(each);
  }
  return rated;
}

/** The order given, and two that put the roomiest nodes at the ends, where the embedding and the head go. */
function lineupsOf<Node extends Candidate>(rated: readonly Rated<Node>[], requirements: Requirements): Lineup<Node>[] {
  const { layers } = requirements.footprints.cpu;
  const budgets = shareMemory(rated.map(({ node }) => node.memory));
  const pins: (Seat<Node> | undefined)[] = new Array(layers + 1).fill(undefined);
  const given: Seat<Node>[] = [];
  for (const [index, { node, prices, flops, pinned, required }] of rated.entries()) {
    const seat = { node, prices, flops, pinned, required, bytes: budgets[index] };
    if (pinned) pins[pinned.start] = seat;
    else given.push(seat);
  }
  const [roomiest, ...rest] = given.toSorted((a, b) => b.bytes - a.bytes);
  const orders = rest.length === 0 ? [given] : [given, [...rest, roomiest], [...rest, roomiest].reverse()];
  return orders.map((free) => ({ free, pins, layers }));
}

/** The first of those with the least cost. */
function cheapest<Node>(splits: readonly (Split<Node> | undefined)[]): Split<Node> | undefined {
  return splits.reduce((best, split) => (split && (!best || isLess(split.cost, best.cost)) ? split : best), undefined);
}

function cheapestOf<Node>(lineups: readonly Lineup<Node>[], stageCost: StageCost): Split<Node> | undefined {
  return cheapest(lineups.map((lineup) => cheapestSplit(lineup, stageCost)));
}

/** Nodes that share memory each pay for a process and scratch, so fewer of them may fit where all do not. */
function onePerMachine<Node extends Candidate>(rated: readonly Rated<Node>[]): Rated<Node>[] {
  const worstFirst = rated.toSorted((a, b) => Number(!!b.pinned) - Number(!!a.pinned) || b.flops - a.flops).reverse();
  const best = new Map(worstFirst.map((each) => [each.node.memory[0].id, each]));
  return rated.filter((each) => each.pinned || each === best.get(each.node.memory[0].id));
}

/** The quickest step with no stage slower than `limit`. Its cost weighs throughput against that step's time. */
function pipelineWithin<Node>(lineups: readonly Lineup<Node>[], limit: number): Split<Node> | undefined {
  const split = cheapestOf(lineups, (time, missingBytes) =>
    missingBytes > 0 || isLess(limit, time) ? Infinity : time + UNEVENNESS_WEIGHT * time * time,
  );
  if (!split) return undefined;
  const times = split.cuts.map(({ seat, layers }) => timeOf(seat, layers.start, layers.end));
  return { cuts: split.cuts, cost: Math.max(...times) * sum(times) ** STEP_TIME_WEIGHT };
}

/** Tries the fastest nodes alone, then with each slower kind added, so a slow node can only add a better choice. */
function forThroughput<Node extends Candidate>(
  rated: readonly Rated<Node>[],
  requirements: Requirements,
): Split<Node> | undefined {
  const splits: (Split<Node> | undefined)[] = [];
  const leastWork = Math.min(...requirements.footprints.cpu.blocks.map(({ work }) => work));
  let bottleneck = Infinity;
  for (const speed of [...new Set(rated.map(({ flops }) => flops))].sort((a, b) => b - a)) {
    // A node that cannot run one layer in the slowest stage's time cannot shorten that stage.
    if (leastWork / speed > bottleneck) break;
    const team = rated.filter(({ flops, pinned }) => pinned || flops >= speed);
    for (const members of [team, onePerMachine(team)]) {
      const lineups = lineupsOf(members, requirements);
      const least = Math.min(...lineups.map(leastBottleneck));
      if (least === Infinity) continue;
      // Slow nodes that are needed for their memory may do best to hold no more than they must.
      const isFirstToFit = bottleneck === Infinity;
      if (isLess(least, bottleneck)) splits.push(pipelineWithin(lineups, least));
      if (isFirstToFit && team.some(({ flops }) => flops > speed)) splits.push(pipelineWithin(lineups, Infinity));
      bottleneck = Math.min(bottleneck, least);
      break;
    }
  }
  const best = cheapest(splits);
  return best && (withRequired(best, rated, requirements) ?? best);
}

/** Adds the required nodes that `split` leaves out. Undefined if there are none, or no room for them. */
function withRequired<Node extends Candidate>(
  { cuts }: Split<Node>,
  rated: readonly Rated<Node>[],
  requirements: Requirements,
): Split<Node> | undefined {
  const used = new Set(cuts.map(({ seat }) => seat.node));
  if (rated.every(({ node }) => !node.required || used.has(node))) return undefined;
  const team = rated.flatMap((each) =>
    each.node.required || used.has(each.node) ? { ...each, required: each.node.required } : [],
  );
  return pipelineWithin(lineupsOf(team, requirements), Infinity);
}

function forLatency<Node extends Candidate>(
  rated: readonly Rated<Node>[],
  requirements: Requirements,
): Split<Node> | undefined {
  const fewer = onePerMachine(rated);
  const lineups = (fewer.length < rated.length ? [rated, fewer] : [rated]).flatMap((team) =>
    lineupsOf(team, requirements),
  );
  return cheapestOf(lineups, (time, missingBytes) => (missingBytes > 0 ? Infinity : HOP_COST + time));
}

/** Whether `bestFit` would find a fit, at a small part of its cost. */
export function canFit(nodes: readonly Candidate[], requirements: Requirements): boolean {
  const rated = rate(nodes, requirements);
  return [rated, onePerMachine(rated)].some((team) => lineupsOf(team, requirements).some(isFeasible));
}

/**
 * As `place`, without working out how much is missing, which takes longer. A KV pool that is sized from memory gets
 * one context, and `spareShare` of what is then left.
 */
export function bestFit<Node extends Candidate>(
  nodes: readonly Node[],
  requirements: Requirements,
  spareShare?: number,
): Fit<Node> | undefined {
  const split = (requirements.objective === "throughput" ? forThroughput : forLatency)(
    rate(nodes, requirements),
    requirements,
  );
  if (!split) return undefined;
  const roomTokens = split.cuts.map(({ seat: { node, prices, bytes }, layers }) => {
    const { footprint } = prices;
    const directBytes = rangeKvBytes(footprint, layers) * DIRECT_CALL_TOKENS;
    return Math.min(
      poolTokensFor(footprint, layers, bytes - directBytes, requirements.contextTokens, spareShare),
      mostKvTokens(node, requirements),
    );
  });
  const stages = split.cuts.map(({ seat, layers }) => ({ node: seat.node, layers }));
  const { contextTokens, kvTokens = Math.min(...roomTokens) } = requirements;
  return { fits: true, stages, kvTokens, contextTokens };
}

function gapsBetween(ranges: readonly LayerRange[], layers: number): LayerRange[] {
  const sorted = ranges.toSorted((a, b) => a.start - b.start);
  const starts = [0, ...sorted.map((range) => range.end)];
  return starts
    .map((start, index) => ({ start, end: sorted[index]?.start ?? layers }))
    .filter(({ start, end }) => start < end);
}

/** Names only the settings that can still be lowered. */
function adviceFor({ contextTokens, kvTokens = 0, quant }: Requirements): string {
  const flags = [
    ...(kvTokens > contextTokens ? ["--kv-tokens"] : []),
    ...(contextTokens > SHORT_CONTEXT_TOKENS ? [kvTokens ? "both --context and --kv-tokens" : "--context"] : []),
    ...(quant === "int4" ? [] : ["--quant"]),
  ];
  return flags.length > 0 ? `add a node, or lower ${flags.join(" or ")}` : "add a node";
}

export function shortfallOf(nodes: readonly Candidate[], requirements: Requirements): Shortfall {
  const rated = rate(nodes, requirements);
  const nearest = cheapestOf(lineupsOf(rated, requirements), (_time, missingBytes) => missingBytes);
  if (nearest) {
    const missingBytes = Math.ceil(nearest.cost);
    const missing = `${formatBytes(missingBytes)} of memory is missing`;
    const reason = `the model does not fit on ${counted(nodes.length, "node")}: ${missing}; ${adviceFor(requirements)}`;
    return { fits: false, missingBytes, reason };
  }
  const footprint = requirements.footprints.cpu;
  const pins = rated.flatMap(({ pinned }) => pinned ?? []);
  const gaps = gapsBetween(pins, footprint.layers);
  const missingBytes = sum(gaps.map((gap) => rangeBytes(footprint, gap, leastPoolTokens(requirements))));
  const reason = `too few nodes to hold layers ${gaps.map(formatLayers).join(", ")}, which need ${formatBytes(missingBytes)} of memory`;
  return { fits: false, missingBytes, reason };
}

/** Stages follow the order of `nodes` unless another order is better. Nodes in no stage are standbys. */
export function place<Node extends Candidate>(nodes: readonly Node[], requirements: Requirements): Placement<Node> {
  return bestFit(nodes, requirements) ?? shortfallOf(nodes, requirements);
}
