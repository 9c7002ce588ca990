// The worker that loads and runs one stage's layers. Both block, so they cannot share a thread with gRPC.

import type { StepSequence } from "../../shared/generated/node_service.js";
import { sum } from "../../shared/sum.js";
import { isTile } from "../../shared/wire/pass.js";
import type { RunnerSettings } from "../backends/backend.js";
import { measureFlops } from "../devices/speed.js";
import { serveCalls } from "../worker-rpc.js";
import { type DirectChunk, LayerRunner } from "./layer-runner.js";
import { PausingRun, type SliceProgress, type SliceTask } from "./slice-task.js";
import type { StepOutput } from "./step-output.js";

const COLLECT_EVERY_TOKENS = 32;
/** A slice has such tensors anew at every exchange. */
const COLLECT_EVERY_FLOATS = 2 ** 17;

let runner: LayerRunner | undefined;
const sliced = new PausingRun();

let tokensSinceCollection = 0;

/** A step's tensors are megabytes behind small handles, so the collector, left alone, lets a hundred MB pile up. */
function collectAfter(tokens: number): void {
  tokensSinceCollection += tokens;
  if (tokensSinceCollection < COLLECT_EVERY_TOKENS) return;
  tokensSinceCollection = 0;
  setImmediate(() => globalThis.gc?.({ type: "minor" }));
}

function loaded(): LayerRunner {
  if (!runner) throw new Error("no layers are loaded");
  return runner;
}

async function runStep(sequences: readonly StepSequence[], hidden: Float32Array | undefined): Promise<StepOutput> {
  const output = await loaded().runStep(sequences, hidden);
  collectAfter(isTile(sequences[0].pass) ? Infinity : sum(sequences.map(({ tokens }) => tokens.length)));
  return output;
}

async function runSlice(task: SliceTask): Promise<StepOutput> {
  if (task.kind === "step") return runStep(task.sequences, task.hidden);
  if (task.kind === "direct") return { hidden: await loaded().runDirect(task.chunk), failures: [] };
  await loaded().follow(task.chunks);
  collectAfter(sum(task.chunks.map(({ tokens }) => tokens)));
  return { results: [] };
}

const api = {
  measureFlops,
  async load(settings: RunnerSettings): Promise<void> {
    runner = await LayerRunner.load(settings, (exchange) => sliced.pause(exchange));
  },
  async unload(): Promise<void> {
    await runner?.close();
    runner = undefined;
    // The KV pool is freed only by a collection.
    globalThis.gc?.();
  },
  runStep,
  runDirect: (chunk: DirectChunk): Promise<Float32Array> => loaded().runDirect(chunk),
  startSlice: (task: SliceTask): Promise<SliceProgress> => sliced.start(() => runSlice(task)),
  resumeSlice(answer: Float32Array[]): Promise<SliceProgress> {
    if (answer[0]?.length > COLLECT_EVERY_FLOATS) collectAfter(Infinity);
    return sliced.resume(answer);
  },
};

export type WorkerApi = typeof api;
serveCalls(api);
