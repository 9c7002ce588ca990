// Nodes keep no state for a sequence, so its page table, biases, penalty history and mask travel in every step.
import { MIB } from "../../shared/format.js";

/** Sequences that run at once on one replica. */
export const MAX_RUNNING = 64;
/** Far below gRPC's message limit, because encoding a step holds the gateway's event loop. */
const BUDGET_BYTES = MIB;
/** A sequence that needs no more than an equal share is never kept out by heavier ones. */
const LIGHT_BYTES = BUDGET_BYTES / MAX_RUNNING;

/** Bytes on the wire for a token id or page number below 2²¹, and for a `TokenBias`. */
export const ID_BYTES = 3;
export const BIAS_BYTES = 15;

/** Bounds what the heavy sequences of one step add to its message. */
export class StepBudget {
  private spentBytes = 0;

  /** Whether a sequence of this size may join the step. The first heavy one always may, so that none starves. */
  take(bytes: number): boolean {
    if (bytes <= LIGHT_BYTES) return true;
    if (this.spentBytes > 0 && this.spentBytes + bytes > BUDGET_BYTES) return false;
    this.spentBytes += bytes;
    return true;
  }
}
