// The worker that loads and runs one stage's layers. Both block, so they cannot share a thread with gRPC.

import type { StepSequence } from "../../shared/generated/node_service.js";
import { sum } from "../../shared/sum.js";
import { isTile } from "../../shared/wire/pass.js";
import type { RunnerSettings } from "../backends/backend.js";
import { measureFlops } from "../devices/speed.js";
import { serveCalls } from "../worker-rpc.js";
import { type DirectChunk, LayerRunner } from "./layer-runner.js";
import type { StepOutput } from "./step-output.js";

const COLLECT_EVERY_TOKENS = 32;

let runner: LayerRunner | undefined;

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

const api = {
  measureFlops,
  async load(settings: RunnerSettings): Promise<void> {
    runner = await LayerRunner.load(settings);
  },
  async unload(): Promise<void> {
    await runner?.close();
    runner = undefined;
    // The KV pool is freed only by a collection.
    globalThis.gc?.();
  },
  async runStep(sequences: readonly StepSequence[], hidden: Float32Array | undefined): Promise<StepOutput> {
    const output = await loaded().runStep(sequences, hidden);
    collectAfter(isTile(sequences[0].pass) ? Infinity : sum(sequences.map(({ tokens }) => tokens.length)));
    return output;
  },
  runDirect: (chunk: DirectChunk): Promise<Float32Array> => loaded().runDirect(chunk),
};

export type WorkerApi = typeof api;
serveCalls(api);
