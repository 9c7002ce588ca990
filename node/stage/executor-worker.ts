// The thread that loads and runs a node's shard. `session.run` blocks, so it cannot share a thread with gRPC.

import type { StepSequence } from "../../shared/generated/node_service.js";
import { sum } from "../../shared/sum.js";
import type { ShardSettings } from "../backends/backend.js";
import { measureFlops } from "../devices/speed.js";
import { serveCalls } from "../worker-rpc.js";
import { type DirectChunk, Shard, type StepOutput } from "./shard.js";

const COLLECT_EVERY_TOKENS = 32;

let shard: Shard | undefined;

let tokensSinceCollection = 0;

/** A step's tensors are megabytes behind small handles, so the collector, left alone, lets a hundred MB pile up. */
function collectAfter(tokens: number): void {
  tokensSinceCollection += tokens;
  if (tokensSinceCollection < COLLECT_EVERY_TOKENS) return;
  tokensSinceCollection = 0;
  setImmediate(() => globalThis.gc?.({ type: "minor" }));
}

function loaded(): Shard {
  if (!shard) throw new Error("no layers are loaded");
  return shard;
}

async function unload(): Promise<void> {
  const old = shard;
  shard = undefined;
  await old?.close();
  // The old pool is freed only by a collection, which an idle thread might not make for minutes.
  if (old) setImmediate(() => globalThis.gc?.());
}

const api = {
  measureFlops,
  unload,
  async load(settings: ShardSettings): Promise<void> {
    await unload();
    shard = await Shard.load(settings);
  },
  async runStep(sequences: readonly StepSequence[], hidden: Float32Array | undefined): Promise<StepOutput> {
    const output = await loaded().runStep(sequences, hidden);
    collectAfter(sum(sequences.map(({ tokens }) => tokens.length)));
    return output;
  },
  runDirect: (chunk: DirectChunk): Promise<Float32Array> => loaded().runDirect(chunk),
};

export type ExecutorApi = typeof api;
serveCalls(api);
