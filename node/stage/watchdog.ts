// How long a worker's call may take, and what happens when it takes longer.
import { messageOf } from "../../shared/errors.js";
import { MIB } from "../../shared/format.js";
import { footprintOf, rangeBytes, rangeWork, tileWorkOf } from "../../shared/model/footprint.js";
import { attentionsIn } from "../../shared/model/parts/block.js";
import { sum } from "../../shared/sum.js";
import type { RunnerSettings } from "../backends/backend.js";
import { isDeviceLost } from "../devices/faults.js";

export const START_LIMIT_MS = 120_000;
const HUNG_AFTER_PREDICTIONS = 10;
const SLOWEST_LOAD_BYTES_PER_MS = (5 * MIB) / 1000;
/** A run of few tokens is bound by reading the weights, and takes about as long as one of this many. */
const MEMORY_BOUND_TOKENS = 16;
const TICK_MS = 250;

/** One sequence's part of a run. */
export interface Extent {
  readonly position: number;
  readonly tokens: number;
  /** Set for a tile of a picture, which has no tokens. */
  readonly tile?: boolean;
}

export interface TimeLimits {
  readonly loadMs: number;
  runMs(extents: readonly Extent[]): number;
}

export class Watchdog {
  healthy = true;

  /** A run is hung after `hangTimeoutMs`, or ten times its predicted time if that is more. */
  constructor(
    private readonly hangTimeoutMs: number,
    private readonly onDead: (reason: string) => void,
  ) {}

  limitsFor({ cache, layers, towerLayers = layers, contextTokens }: RunnerSettings, flops: number): TimeLimits {
    const footprint = footprintOf(cache.model, cache, contextTokens);
    const weightWork = rangeWork(footprint, layers);
    const attentions = attentionsIn(cache.model.spec.blocks.slice(layers.start, layers.end));
    const attentionWork = sum(attentions.map(({ heads, headDim }) => 2 * heads * headDim));
    const tileWork = tileWorkOf(cache.model.spec, towerLayers);
    const multiplyAdds = ({ position, tokens, tile }: Extent): number =>
      tile ? tileWork : (tokens + MEMORY_BOUND_TOKENS) * (weightWork + attentionWork * (position + tokens));
    return {
      loadMs: START_LIMIT_MS + rangeBytes(footprint, layers, 0) / SLOWEST_LOAD_BYTES_PER_MS,
      runMs: (extents) => {
        const predictedMs = (1000 * 2 * sum(extents.map(multiplyAdds))) / flops;
        return Math.max(this.hangTimeoutMs, HUNG_AFTER_PREDICTIONS * predictedMs);
      },
    };
  }

  /**
   * `restart` sets the time back to zero. An action that waits for other nodes calls it while its own worker is alive.
   */
  async watch<T>(what: string, limitMs: number, action: (restart: () => void) => Promise<T>): Promise<T> {
    // Counted in ticks, so that time during which the whole process was suspended does not count.
    let waitedMs = 0;
    const ticks = setInterval(() => {
      waitedMs += TICK_MS;
      if (waitedMs > limitMs) this.die(`the executor hung: ${what} took over ${Math.round(limitMs / 1000)} s`);
    }, TICK_MS);
    try {
      return await action(() => (waitedMs = 0));
    } catch (error) {
      if (isDeviceLost(error)) this.die(`the device was lost: ${messageOf(error)}`);
      throw error;
    } finally {
      clearInterval(ticks);
    }
  }

  /** Reports the node as unhealthy, and asks for its process to end. */
  die(reason: string): void {
    if (!this.healthy) return;
    this.healthy = false;
    this.onDead(reason);
  }
}
