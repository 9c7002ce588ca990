import pLimit from "p-limit";
import { RingletError } from "../../shared/errors.js";
import type { SequenceResult, StepSequence } from "../../shared/generated/node_service.js";
import type { Chunk, RunnerSettings } from "../backends/backend.js";
import type { DeviceQueue, Timed } from "./device-queue.js";
import type { Spread } from "./fair-turns.js";
import type { GroupLinks } from "./group-links.js";
import type { DirectChunk } from "./layer-runner.js";
import type { SliceTask } from "./slice-task.js";
import type { StepOutput } from "./step-output.js";
import type { StageWorker } from "./worker.js";

function spreadOf({ layers, cache, isDraft }: RunnerSettings): Spread {
  const { spec } = cache.model;
  if (isDraft) return "draft";
  return layers.end - layers.start === spec.layers && !spec.slice ? "whole" : "split";
}

/** One model's layers and KV pool in a worker. Only the Executor makes and unloads these. */
export class LoadedLayers {
  /** Nothing may be run before this resolves. */
  readonly ready: Promise<void>;
  loading = true;
  /** For a slice: the rest of its group in the current epoch. */
  group: GroupLinks | undefined;
  private readonly oneSliceRun = pLimit(1);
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

  async runStep(sequences: readonly StepSequence[], hidden: Float32Array | undefined): Promise<Timed<StepOutput>> {
    const filledIn = (): StepSequence[] => sequences.map((each) => (each.ahead ? this.fillIn(each) : each));
    const remembered = (output: StepOutput): StepOutput => {
      this.lastResults = "results" in output ? output.results : [];
      return output;
    };
    if (!this.group) return this.run(async () => remembered(await this.worker.runStep(filledIn(), hidden)));
    const { value, ms } = await this.runSlice(this.group, { kind: "step", sequences: filledIn(), hidden });
    return { value: remembered(value), ms };
  }

  async runDirect(chunk: DirectChunk, tokens: number): Promise<Float32Array> {
    if (!this.group) return (await this.run(() => this.worker.runDirect(chunk, tokens))).value;
    const { value } = await this.runSlice(this.group, { kind: "direct", chunk });
    if ("hidden" in value) return value.hidden;
    throw new Error("a direct call gave no values");
  }

  /** Resolves with the time that it took on this node's device. */
  async follow(group: GroupLinks, chunks: readonly Chunk[]): Promise<number> {
    return (await this.runSlice(group, { kind: "follow", chunks })).ms;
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

  /** The device is given up at each exchange. Otherwise two groups on the same nodes could wait for each other. */
  private runSlice(group: GroupLinks, task: SliceTask): Promise<Timed<StepOutput>> {
    return this.oneSliceRun(async () => {
      let { value: progress, ms } = await this.run(() => this.worker.startSlice(task));
      while ("exchange" in progress) {
        const answer = await group.exchange(progress.exchange);
        const next = await this.run(() => this.worker.resumeSlice(answer));
        progress = next.value;
        ms += next.ms;
      }
      return { value: progress.output, ms };
    });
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
