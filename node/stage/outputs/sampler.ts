// Picks a token from logits. The result is a function of its arguments alone, so it survives a replay.
import type { Sampling } from "../../../shared/generated/node_service.js";
import { SHORTLIST_TOKENS, type Shortlist } from "../../backends/backend.js";
import { adjust, adjustsAny, applyMask, mayRaiseAny } from "./adjust.js";
import { Candidates, type Keys, keysFor, NEGLIGIBLE_LOG_WEIGHT } from "./candidates.js";

const MIN_TEMPERATURE = 1e-5;
/** Stands in a race for all the tokens that are not on a shortlist. */
const UNLISTED = -1;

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

function keysAt({ seed, positionOffset = 0 }: Sampling, position: number, round?: number): Keys {
  return keysFor(seed, position + positionOffset, round);
}

function isGreedy({ temperature, topP, topK }: Sampling): boolean {
  return temperature < MIN_TEMPERATURE || topP === 0 || topK === 1;
}

/** The temperature of the shortlist that will usually decide the draw. Undefined when none would. */
export function shortlistTemperature(sampling: Sampling): number | undefined {
  const { allowed, topK, temperature } = sampling;
  if (allowed.length > 0 || mayRaiseAny(sampling)) return undefined;
  if (isGreedy(sampling)) return 1;
  // Without `top_k` the unlisted tokens' mass counts, and the device measured it before any adjustment.
  return topK >= SHORTLIST_TOKENS || (topK === 0 && adjustsAny(sampling)) ? undefined : temperature;
}

export class Sampler {
  private readonly candidates: Candidates;

  /** Ids from `vocabulary` up are padding. */
  constructor(private readonly vocabulary: number) {
    this.candidates = new Candidates(vocabulary + 1);
  }

  /**
   * Changes `row`. `position` is that of the token being drawn. If the row has a shortlist it must be given, since a
   * draw that began there has to be finished in the same way.
   */
  sample(row: Float32Array, sampling: Sampling, position: number, shortlist?: Shortlist): number {
    const begun = shortlist && this.drawListed(shortlist, sampling, position);
    if (begun !== undefined && begun !== UNLISTED) return begun;
    const { candidates } = this;
    const { temperature, topK, topP, minP } = sampling;
    const logits = row.subarray(0, this.vocabulary);
    adjust(logits, sampling, position);
    applyMask(logits, sampling.allowed);
    const best = argmax(logits);
    if (isGreedy(sampling) || !Number.isFinite(logits[best])) return best;

    candidates.gather(logits, logits[best], temperature);
    const unlisted =
      begun === UNLISTED ? candidates.race(keysAt(sampling, position), 0, new Set(shortlist?.ids)) : undefined;
    if (topK > 0) candidates.keepCount(topK);
    if (topP < 1) candidates.keepMass(topP * candidates.mass());
    if (begun === undefined) return candidates.race(keysAt(sampling, position), minP) ?? best;

    // Rejection sampling: `unlisted` ends a draw from all tokens, and a fresh draw replaces one that the cuts forbid.
    const isKept = (id: number): boolean =>
      candidates.has(id) && Math.exp((logits[id] - logits[best]) / temperature) >= minP;
    if (unlisted !== undefined && isKept(unlisted)) return unlisted;
    return candidates.race(keysAt(sampling, position, 1), minP) ?? best;
  }

  /** Undefined when the draw needs the whole row. `shortlistTemperature` must have allowed a shortlist. */
  sampleListed(shortlist: Shortlist, sampling: Sampling, position: number): number | undefined {
    const token = this.drawListed(shortlist, sampling, position);
    return token === UNLISTED ? undefined : token;
  }

  /** A token; or UNLISTED, when the draw fell among the others; or undefined, when the list cannot tell. */
  private drawListed(
    { ids, logits: listed, mass }: Shortlist,
    sampling: Sampling,
    position: number,
  ): number | undefined {
    const { candidates } = this;
    const { temperature, topK, topP, minP } = sampling;
    // No unlisted token's logit is above this, since adjustments only lower them.
    const bound = ids.length < this.vocabulary ? listed[ids.length - 1] : -Infinity;
    const logits = adjustsAny(sampling) ? adjusted(ids, listed, sampling, position) : listed;
    const top = logits[argmax(logits)];
    if (top < bound || !Number.isFinite(top)) return undefined;
    if (isGreedy(sampling)) return Math.min(...ids.filter((_, at) => logits[at] === top));

    candidates.gather(logits, top, temperature, ids);
    const logBound = (bound - top) / temperature;
    const weightBound = logBound < NEGLIGIBLE_LOG_WEIGHT ? 0 : Math.exp(logBound);
    if (topK > 0) {
      candidates.keepCount(topK);
      if (weightBound > 0 && (candidates.size < topK || candidates.leastWeight() <= weightBound)) return undefined;
    }
    const listedMass = candidates.mass();
    const unlistedMass = topK > 0 || weightBound === 0 ? 0 : Math.max(0, mass - listedMass);
    if (topP < 1) candidates.keepMass(topP * (listedMass + unlistedMass));
    const keys = keysAt(sampling, position);
    if (candidates.leastWeight() > weightBound || weightBound < minP) return candidates.race(keys, minP);
    // The cuts keep every listed token, and perhaps others. In the race, one entry of their total weight stands for
    // those.
    candidates.add(UNLISTED, unlistedMass);
    return candidates.race(keys, 0);
  }
}

function adjusted(ids: readonly number[], listed: Float32Array, sampling: Sampling, position: number): Float32Array {
  const indices = new Map(ids.map((id, index) => [id, index]));
  // Its last place takes what is done to unlisted tokens.
  const logits = Float32Array.of(...listed, 0);
  adjust(logits, sampling, position, (id) => indices.get(id) ?? ids.length);
  return logits.subarray(0, ids.length);
}
