// Cuts a model's layers into one range for each node, for one order of the nodes. Any node may be left out.
import { type Footprint, rangeBytes, rangeWork } from "../../shared/model/footprint.js";
import type { LayerRange } from "../../shared/model/layers.js";

/** Costs and times this close are equal: sums of the same terms differ by their order. */
const ROUNDING = 1e-12;

/** A footprint as running totals, so that the search prices each of its millions of ranges by subtraction. */
export class Prices {
  private readonly bytes: Float64Array;
  private readonly work: Float64Array;

  constructor(
    readonly footprint: Footprint,
    poolTokens: number,
  ) {
    const upTo = (price: (range: LayerRange) => number): Float64Array =>
      Float64Array.from({ length: footprint.layers + 1 }, (_, end) => (end > 0 ? price({ start: 0, end }) : 0));
    this.bytes = upTo((range) => rangeBytes(footprint, range, poolTokens) - footprint.scratchBytes);
    this.work = upTo((range) => rangeWork(footprint, range));
  }

  bytesOf(start: number, end: number): number {
    return this.footprint.scratchBytes + this.bytes[end] - this.bytes[start];
  }

  workOf(start: number, end: number): number {
    return this.work[end] - this.work[start];
  }
}

/** A node, with all that decides which layers it can take. */
export interface Seat<Node> {
  readonly node: Node;
  readonly prices: Prices;
  readonly bytes: number;
  readonly flops: number;
  readonly pinned?: LayerRange;
  /** It may not be left out. */
  readonly required?: boolean;
}

export interface Lineup<Node> {
  /** In the order in which they take layers. */
  readonly free: readonly Seat<Node>[];
  /** By first layer. */
  readonly pins: readonly (Seat<Node> | undefined)[];
  readonly layers: number;
}

export interface Cut<Node> {
  readonly seat: Seat<Node>;
  readonly layers: LayerRange;
}

export interface Split<Node> {
  readonly cuts: readonly Cut<Node>[];
  readonly cost: number;
}

/** What one stage adds to a split's cost; Infinity forbids it. It must not fall as the range grows. */
export type StageCost = (time: number, missingBytes: number) => number;

export function timeOf({ prices, flops }: Seat<unknown>, start: number, end: number): number {
  return prices.workOf(start, end) / flops;
}

export function isLess(a: number, b: number): boolean {
  return a * (1 + ROUNDING) < b;
}

/** Gives each node in turn all that it can run within `limit`. Returns the slowest stage's time, or Infinity. */
function fill({ free, pins, layers }: Lineup<unknown>, limit: number): number {
  const holds = (seat: Seat<unknown>, start: number, end: number): boolean =>
    timeOf(seat, start, end) <= limit && seat.prices.bytesOf(start, end) <= seat.bytes;
  let slowest = 0;
  let next = 0;
  for (let start = 0, end = 0; start < layers; start = end) {
    const seat = pins[start] ?? free[next++];
    if (!seat || (seat.pinned && !holds(seat, start, seat.pinned.end))) return Infinity;
    if (seat.pinned) end = seat.pinned.end;
    else while (end < layers && !pins[end] && holds(seat, start, end + 1)) end++;
    if (end > start) slowest = Math.max(slowest, timeOf(seat, start, end));
  }
  return slowest;
}

export function isFeasible(lineup: Lineup<unknown>): boolean {
  return fill(lineup, Infinity) < Infinity;
}

/** The least time that the slowest stage can take, found by bisection; Infinity if the layers do not fit. */
export function leastBottleneck(lineup: Lineup<unknown>): number {
  let low = 0;
  let high = fill(lineup, Infinity);
  while (high < Infinity && isLess(low, high)) {
    const middle = (low + high) / 2;
    const found = fill(lineup, middle);
    if (found < Infinity) high = found;
    else low = middle;
  }
  return high;
}

/**
 * The split of least total cost. With cost(i, s) for covering the layers from s on with the free nodes from i on:
 *
 *   cost(i, s) = min(cost(i + 1, s), min over e > s of stageCost(i, s, e) + cost(i + 1, e))
 *
 * The first term leaves node i out. Where a pinned range starts at s, cost(i, s) is its cost plus cost(i, its end).
 */
export function cheapestSplit<Node>(lineup: Lineup<Node>, stageCost: StageCost): Split<Node> | undefined {
  const { free, pins, layers } = lineup;
  const costOf = (seat: Seat<Node>, start: number, end: number): number =>
    stageCost(timeOf(seat, start, end), Math.max(0, seat.prices.bytesOf(start, end) - seat.bytes));
  const lastRequired = free.findLastIndex(({ required }) => required);
  /** `ends[index][start]` is where that node's range ends if it starts there, or 0 if it is best left out. */
  const ends = free.map(() => new Uint32Array(layers));

  // `costs[start]` covers the layers from `start` on with the nodes from `index` on, and `later`, without that node.
  let later = new Float64Array(0);
  for (let index = free.length; index >= 0; index--) {
    const seat = free.at(index);
    const costs = new Float64Array(layers + 1).fill(Infinity);
    if (index > lastRequired) costs[layers] = 0;
    for (let start = layers - 1; start >= 0; start--) {
      const pin = pins[start];
      if (pin?.pinned) costs[start] = costOf(pin, start, pin.pinned.end) + costs[pin.pinned.end];
      if (pin || !seat) continue;
      const withoutIt = seat.required ? Infinity : later[start];
      for (let end = start + 1; end <= layers && !pins[end - 1]; end++) {
        const own = costOf(seat, start, end);
        if (own >= costs[start] || isLess(withoutIt, own)) break;
        if (!isLess(own + later[end], costs[start])) continue;
        costs[start] = own + later[end];
        ends[index][start] = end;
      }
      if (!isLess(withoutIt, costs[start])) continue;
      costs[start] = withoutIt;
      ends[index][start] = 0;
    }
    later = costs;
  }
  return later[0] < Infinity ? { cuts: cutsOf(lineup, ends), cost: later[0] } : undefined;
}

function cutsOf<Node>({ free, pins, layers }: Lineup<Node>, ends: readonly Uint32Array[]): Cut<Node>[] {
  const cuts: Cut<Node>[] = [];
  for (let start = 0, index = 0; start < layers; ) {
    const seat = pins[start] ?? free[index];
    const end = seat.pinned?.end ?? ends[index++][start];
    if (end === 0) continue;
    cuts.push({ seat, layers: { start, end } });
    start = end;
  }
  return cuts;
}
