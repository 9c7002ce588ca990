/** Tokens less likely than e⁻²⁵ of the best hold under a millionth of the mass together, and are dropped. */
export const NEGLIGIBLE_LOG_WEIGHT = -25;

function mix(value: number): number {
  const a = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  const b = Math.imul(a ^ (a >>> 13), 0xc2b2ae35);
  return b ^ (b >>> 16);
}

/** The randomness of one race. */
export type Keys = readonly [number, number];

/** Races of different `round`s are independent. */
export function keysFor(seed: number, position: number, round = 0): Keys {
  return [mix(mix(seed) ^ position) ^ mix(round), mix(mix(Math.floor(seed / 2 ** 32)) + position) + mix(3 * round)];
}

/** The tokens that may still be drawn, each with its probability relative to the best token's. */
export class Candidates {
  private readonly ids: Int32Array;
  private readonly weights: Float64Array;
  private count = 0;

  constructor(capacity: number) {
    this.ids = new Int32Array(capacity);
    this.weights = new Float64Array(capacity);
  }

  /** Starts afresh. The logits are those of the tokens `listed`, or else of every token in order. */
  gather(logits: Float32Array, top: number, temperature: number, listed?: readonly number[]): void {
    const { ids, weights } = this;
    const floor = top + NEGLIGIBLE_LOG_WEIGHT * temperature;
    let count = 0;
    for (let at = 0; at < logits.length; at++) {
      if (logits[at] < floor) continue;
      ids[count] = listed ? listed[at] : at;
      weights[count++] = Math.exp((logits[at] - top) / temperature);
    }
    this.count = count;
  }

  add(id: number, weight: number): void {
    this.ids[this.count] = id;
    this.weights[this.count++] = weight;
  }

  get size(): number {
    return this.count;
  }

  has(id: number): boolean {
    return this.ids.subarray(0, this.count).includes(id);
  }

  mass(): number {
    let mass = 0;
    for (let i = 0; i < this.count; i++) mass += this.weights[i];
    return mass;
  }

  leastWeight(): number {
    return this.weights.subarray(0, this.count).reduce((least, weight) => Math.min(least, weight), Infinity);
  }

  keepCount(count: number): void {
    if (count < this.count) this.keepHeaviest(count, false);
  }

  keepMass(mass: number): void {
    this.keepHeaviest(mass, true);
  }

  /**
   * Each token draws its own exponential time, and the least time ÷ weight wins. Unlike one draw against the
   * cumulative distribution, rounding in other tokens' logits cannot change the winner. Undefined if none took part.
   */
  race([keyA, keyB]: Keys, minWeight: number, barred?: ReadonlySet<number>): number | undefined {
    const { ids, weights } = this;
    let winner: number | undefined;
    let soonest = Infinity;
    for (let i = 0; i < this.count; i++) {
      const uniform = ((mix(mix(ids[i] ^ keyA) + keyB) >>> 0) + 0.5) / 2 ** 32;
      // The time is never below `uniform`, which saves nearly every logarithm.
      if (uniform >= soonest * weights[i] || weights[i] < minWeight || barred?.has(ids[i])) continue;
      const time = -Math.log1p(-uniform) / weights[i];
      if (time < soonest) {
        soonest = time;
        winner = ids[i];
      }
    }
    return winner;
  }

  /** Quickselect: keeps the fewest heaviest candidates whose number, or mass, reaches `target`. Ties stay together. */
  private keepHeaviest(target: number, byMass: boolean): void {
    const { weights } = this;
    let low = 0;
    let high = this.count;
    for (let missing = target; low < high; ) {
      const pivot = weights[low + ((mix(low + high) >>> 0) % (high - low))];
      let heavier = low;
      let lighter = high;
      let above = 0;
      for (let i = low; i < lighter; ) {
        if (weights[i] > pivot) {
          above += byMass ? weights[i] : 1;
          this.swap(i++, heavier++);
        } else if (weights[i] < pivot) this.swap(i, --lighter);
        else i++;
      }
      if (heavier > low && above >= missing) {
        high = heavier;
        continue;
      }
      missing -= above + (lighter - heavier) * (byMass ? pivot : 1);
      low = lighter;
      if (missing <= 0) break;
    }
    this.count = low;
  }

  private swap(a: number, b: number): void {
    const { ids, weights } = this;
    const id = ids[a];
    const weight = weights[a];
    ids[a] = ids[b];
    weights[a] = weights[b];
    ids[b] = id;
    weights[b] = weight;
  }
}
