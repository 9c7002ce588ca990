// The gateway's memory, shared out among requests before they use it.
import { RingletError } from "../../shared/errors.js";
import { formatBytes, GIB, MIB } from "../../shared/format.js";

/** A request has this much without asking, so large requests can never crowd out ordinary ones. */
const FREE_BYTES = 32 * MIB;
const SHARED_BYTES = GIB;

/** One request's part of the budget. */
export interface Allowance {
  /** Throws a 503 if other requests leave no room for `bytes` more. */
  take(bytes: number): void;
  /** The most that `take` would give now. Absent: any amount. */
  readonly roomBytes?: number;
}

export class MemoryBudget {
  private sharedBytes = 0;

  /** Everything that the allowance took is returned when `until` aborts. */
  open(until: AbortSignal): Allowance {
    let takenBytes = 0;
    const excess = (bytes: number): number => Math.max(0, bytes - FREE_BYTES);
    until.addEventListener("abort", () => {
      this.sharedBytes -= excess(takenBytes);
    });
    const roomBytes = (): number => Math.max(0, FREE_BYTES - takenBytes) + SHARED_BYTES - this.sharedBytes;
    return {
      get roomBytes() {
        return roomBytes();
      },
      take: (bytes) => {
        until.throwIfAborted();
        if (bytes > roomBytes()) {
          const message = `The server is overloaded: other large requests hold the ${formatBytes(SHARED_BYTES)} that it keeps for them. Try again, or send less at once.`;
          throw new RingletError("unavailable", message, { code: "overloaded" });
        }
        this.sharedBytes += excess(takenBytes + bytes) - excess(takenBytes);
        takenBytes += bytes;
      },
    };
  }
}
