// What a layer's KV or state takes, as a straight line in the size of the main pool.
import { valuesIn } from "../checkpoint/location.js";
import { DIRECT_CALL_TOKENS } from "../step-limits.js";
import { sum } from "../sum.js";
import { kvBytesOf, kvTypeOf } from "./kv-type.js";
import type { Storage } from "./layout.js";
import type { Mixer } from "./parts/block.js";
import { stateShapesOf } from "./parts/delta-net.js";
import type { ModelSpec } from "./spec.js";
import { DIRECT_STATE_SLOTS, LEAST_STATE_SLOTS, tailOf } from "./tail.js";

export interface CacheCost {
  readonly fixedBytes: number;
  readonly tokenBytes: number;
}

/** A running sequence's state is in memory four times during a step, and a snapshot once. Half of the slots are for each. */
const STATE_COPIES = 2.5;

export function cacheCostsOf(spec: ModelSpec, storage: Storage, contextTokens: number): CacheCost[] {
  const type = kvTypeOf(spec, storage);
  const tail = tailOf(spec, contextTokens);

  function costOf(mixer: Mixer): CacheCost {
    if (spec.encoder) return { fixedBytes: 0, tokenBytes: 0 };
    if (mixer.kind === "delta") {
      const slotBytes = STATE_COPIES * 4 * sum(Object.values(stateShapesOf(mixer)).map(valuesIn));
      return {
        fixedBytes: (LEAST_STATE_SLOTS + DIRECT_STATE_SLOTS) * slotBytes,
        tokenBytes: tail?.kind === "state" ? Math.ceil(slotBytes / tail.slotTokens) : 0,
      };
    }
    const whole = kvBytesOf(mixer, type, storage.kernels);
    const tokenBytes = mixer.window && tail?.kind === "window" ? Math.ceil(whole * tail.share) : whole;
    // Direct calls are short, so their windows save nothing.
    return { fixedBytes: DIRECT_CALL_TOKENS * (whole - tokenBytes), tokenBytes };
  }

  return spec.blocks.map(({ mixer }) => costOf(mixer));
}
