// Picks a token from logits. The result is a function of its arguments alone, so it survives a replay.
import type { Sampling } from "../../../shared/generated/node_service.js";

/** Tokens less likely than e⁻²⁵ of the best hold under a millionth of the mass together, and are dropped. */
export const NEGLIGIBLE_LOG_WEIGHT = -25;
const MIN_TEMPERATURE = 1e-5;

function mix(value: number): number {
  const a = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  const b = Math.imul(a ^ (a >>> 13), 0xc2b2ae35);
  return b ^ (b >>> 16);
}

export function argmax(values: Float32Array): number {
  let best = 0;
  for (let id = 1, top = values[0]; id < values.length; id++) {
    if (values[id] > top) {
      top = values[id];
      best = id;
    }
  }
  return best;
}

function adjust(logits: Float32Array, sampling: Sampling, position: number): void {
  const history = sampling.history.slice(0, position);
  const { promptTokens, repetitionPenalty, frequencyPenalty, presencePenalty } = sampling;
  // As in transformers, repetition counts the prompt; as at OpenAI, the other two count only the reply.
  for (const id of new Set(history)) logits[id] *= logits[id] > 0 ? 1 / repetitionPenalty : repetitionPenalty;
  const generated = history.slice(promptTokens);
  for (const id of generated) logits[id] -= frequencyPenalty;
  for (const id of new Set(generated)) logits[id] -= presencePenalty;
  for (const { token, bias } of sampling.biases) logits[token] += bias;
  for (const id of sampling.suppressed) logits[id] = -Infinity;
  const { allowed } = sampling;
  if (allowed.length === 0) return;
  for (let id = 0; id < logits.length; id++) if (((allowed[id >> 3] >> (id & 7)) & 1) === 0) logits[id] = -Infinity;
}

function isGreedy({ temperature, topP, topK }: Sampling): boolean {
  return temperature < MIN_TEMPERATURE || topP === 0 || topK === 1;
}

/** How many of the best logits decide the draw, when that is known before they are adjusted. */
export function candidatesFor(sampling: Sampling): number | undefined {
  const { biases, history, suppressed, allowed, topK } = sampling;
  if (biases.length + history.length + allowed.length > 0 || (topK === 0 && !isGreedy(sampling))) return undefined;
  return (isGreedy(sampling) ? 1 : topK) + suppressed.length;
}

export class Sampler {
  private readonly ids: Int32Array;
  /** Each candidate's probability, relative to the best token's. */
  private readonly weights: Float64Array;
  private count = 0;

  /** Ids from `vocabulary` up are padding. */
  constructor(private readonly vocabulary: number) {
    this.ids = new Int32Array(vocabulary);
    this.weights = new Float64Array(vocabulary);
  }

  /** Changes `row`. `position` is that of the token being drawn. */
  sample(row: Float32Array, sampling: Sampling, position: number): number {
    const { temperature, topK, topP, minP, seed } = sampling;
    const logits = row.subarray(0, this.vocabulary);
    adjust(logits, sampling, position);
    const best = argmax(logits);
    if (isGreedy(sampling) || !Number.isFinite(logits[best])) return best;

    this.gather(logits, logits[best], temperature);
    if (topK > 0 && topK < this.count) this.keepHeaviest(topK, false);
    if (topP < 1) this.keepHeaviest(topP * this.mass(), true);
    return this.race(mix(mix(seed) ^ position), mix(mix(Math.floor(seed / 2 ** 32)) + position), minP);
  }

  private gather(logits: Float32Array, top: number, temperature: number): void {
    const { ids, weights } = this;
    const floor = top + NEGLIGIBLE_LOG_WEIGHT * temperature;
    let count = 0;
    for (let id = 0; id < logits.length; id++) {
      if (logits[id] < floor) continue;
      ids[count] = id;
      weights[count++] = Math.exp((logits[id] - top) / temperature);
    }
    this.count = count;
  }

  private mass(): number {
    let mass = 0;
    for (let i = 0; i < this.count; i++) mass += this.weights[i];
    return mass;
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

  /**
   * Each token draws its own exponential time, and the least time ÷ weight wins. Unlike one draw against the
   * cumulative distribution, rounding in other tokens' logits cannot change the winner.
   */
  private race(keyA: number, keyB: number, minWeight: number): number {
    const { ids, weights } = this;
    let winner = 0;
    let soonest = Infinity;
    for (let i = 0; i < this.count; i++) {
      const uniform = ((mix(mix(ids[i] ^ keyA) + keyB) >>> 0) + 0.5) / 2 ** 32;
      // The time is never below `uniform`, which saves nearly every logarithm.
      if (uniform >= soonest * weights[i] || weights[i] < minWeight) continue;
      const time = -Math.log1p(-uniform) / weights[i];
      if (time < soonest) {
        soonest = time;
        winner = ids[i];
      }
    }
    return winner;
  }
}
