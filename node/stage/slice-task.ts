// A slice's run, as a worker does it. The worker has no links, so it pauses at each exchange and answers the node's call.
import type { StepSequence } from "../../shared/generated/node_service.js";
import type { Chunk, Exchange } from "../backends/backend.js";
import type { DirectChunk } from "./layer-runner.js";
import type { StepOutput } from "./step-output.js";

export type SliceTask =
  | { readonly kind: "step"; readonly sequences: readonly StepSequence[]; readonly hidden?: Float32Array }
  /** Its output's `hidden` is the call's answer. */
  | { readonly kind: "direct"; readonly chunk: DirectChunk }
  /** What the first member has started. */
  | { readonly kind: "follow"; readonly chunks: readonly Chunk[] };

export type SliceProgress = { readonly exchange: Exchange } | { readonly output: StepOutput };

/** One run at a time. A run that is paused when the next starts, as after a fault, is dropped. */
export class PausingRun {
  private caller: { resolve(progress: SliceProgress): void; reject(error: unknown): void } | undefined;
  private goOn: ((answer: Float32Array[]) => void) | undefined;

  start(run: () => Promise<StepOutput>): Promise<SliceProgress> {
    return this.untilPaused(() => {
      run().then(
        (output) => this.caller?.resolve({ output }),
        (error) => this.caller?.reject(error),
      );
    });
  }

  resume(answer: Float32Array[]): Promise<SliceProgress> {
    return this.untilPaused(() => this.goOn?.(answer));
  }

  /** For the run to call. */
  pause(exchange: Exchange): Promise<Float32Array[]> {
    return new Promise((resolve) => {
      this.goOn = resolve;
      this.caller?.resolve({ exchange });
    });
  }

  private untilPaused(act: () => void): Promise<SliceProgress> {
    return new Promise((resolve, reject) => {
      this.caller = { resolve, reject };
      act();
    });
  }
}
