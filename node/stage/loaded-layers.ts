import { RingletError } from "../../shared/errors.js";
import type { SequenceResult, StepSequence } from "../../shared/generated/node_service.js";
import type { RunnerSettings } from "../backends/backend.js";
import type { DeviceQueue, Timed } from "./device-queue.js";
import type { Spread } from "./fair-turns.js";
import type { DirectChunk } from "./layer-runner.js";
import type { StepOutput } from "./step-output.js";
import type { StageWorker } from "./worker.js";

function spreadOf({ layers, cache, isDraft }: RunnerSettings): Spread {
  if (isDraft) return "draft";
  return layers.end - layers.start === cache.model.spec.layers ? "whole" : "split";
}

/** One model's layers and KV pool in a worker. Only the Executor makes and unloads these. */
export class LoadedLayers {
  /** Nothing may be run before this resolves. */
  readonly ready: Promise<void>;
  loading = true;
  private readonly unloading = new AbortController();
  private lastResults: readonly SequenceResult[] = [];

  /** Loading starts once `room` resolves. It takes no turn on the device, so that other models run meanwhile. */
  constructor(
    readonly settings: RunnerSettings,
    flops: number,
    readonly worker: StageWorker,
    private readonly queue: DeviceQueue<object>,
    room: Promise<void>,
  ) {
    this.ready = room.then(async () => {
      this.unloaded.throwIfAborted();
      await worker.load(settings, flops);
      this.loading = false;
    });
  }

  get unloaded(): AbortSignal {
    return this.unloading.signal;
  }

  runStep(sequences: readonly StepSequence[], hidden: Float32Array | undefined): Promise<Timed<StepOutput>> {
    return this.run(async () => {
      const filledIn = sequences.map((sequence) => (sequence.ahead ? this.fillIn(sequence) : sequence));
      const output = await this.worker.runStep(filledIn, hidden);
      this.lastResults = "results" in output ? output.results : [];
      return output;
    });
  }

  async runDirect(chunk: DirectChunk, tokens: number): Promise<Float32Array> {
    return (await this.run(() => this.worker.runDirect(chunk, tokens))).value;
  }

  /** A group's later members take no turns on the device. If they did, two groups could wait for each other for ever. */
  noteRunOutOfTurn(ms: number): void {
    this.queue.noteOutOfTurn(ms);
  }

  /** Refuses every run that has not started. */
  markUnloaded(): void {
    const reason = new RingletError("precondition", "the node's layers changed during the call");
    this.unloading.abort(reason);
    this.queue.forget(this, reason);
  }

  /** Gives a sequence that was sent ahead the token that the step before drew for it. */
  private fillIn(sequence: StepSequence): StepSequence {
    const token = this.lastResults.find(({ id }) => id === sequence.id)?.tokens.at(-1);
    if (token === undefined) return { ...sequence, failure: "the step before drew no token" };
    return { ...sequence, tokens: [token] };
  }

  private async run<T>(action: () => Promise<T>): Promise<Timed<T>> {
    this.unloaded.throwIfAborted();
    try {
      return await this.queue.run(this, spreadOf(this.settings), action);
    } catch (error) {
      // A run that an unload interrupted says nothing about the device.
      this.unloaded.throwIfAborted();
      throw error;
    }
  }
}
