// The worker that loads and runs one stage's layers. Both block, so they cannot share a thread with gRPC.

import type { Socket } from "node:net";
import { RingletError } from "../../shared/errors.js";
import type { StepSequence } from "../../shared/generated/node_service.js";
import { sum } from "../../shared/sum.js";
import { isTile } from "../../shared/wire/pass.js";
import type { Exchange, RunnerSettings } from "../backends/backend.js";
import { measureFlops } from "../devices/speed.js";
import { notifyParent, serveCalls } from "../worker-rpc.js";
import { GroupMember, type GroupSetup } from "./group-member.js";
import { type DirectChunk, LayerRunner } from "./layer-runner.js";
import type { StepOutput } from "./step-output.js";

const COLLECT_EVERY_TOKENS = 32;
/** A slice makes new tensors at every exchange, so one of over this many floats is followed by a collection. */
const COLLECT_EVERY_FLOATS = 2 ** 17;

export type GroupNotice =
  | { readonly kind: "join"; readonly setup: GroupSetup }
  /** It comes with a socket. */
  | { readonly kind: "accept"; readonly rank: number }
  | { readonly kind: "leave" };

let runner: LayerRunner | undefined;
let member: GroupMember | undefined;
let memberInRun: GroupMember | undefined;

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

function groupOfRun(): GroupMember {
  if (!memberInRun) throw new RingletError("unavailable", "the node is in no group");
  return memberInRun;
}

function exchange(wanted: Exchange): Promise<Float32Array[]> {
  if (wanted.kind === "sum" && wanted.values.length > COLLECT_EVERY_FLOATS) collectAfter(Infinity);
  return groupOfRun().exchange(wanted);
}

/** A run stays with the group that it began in, although the next epoch's may be joined between two of its segments. */
function forRun(): LayerRunner {
  memberInRun = member;
  return loaded();
}

function obey(notice: GroupNotice, socket?: Socket): void {
  if (notice.kind === "accept") {
    if (member && socket) void member.accept(notice.rank, socket);
    else socket?.destroy();
    return;
  }
  member?.leave();
  member = notice.kind === "join" ? new GroupMember(notice.setup, notifyParent) : undefined;
}

const api = {
  measureFlops,
  async load(settings: RunnerSettings): Promise<void> {
    runner = await LayerRunner.load(settings, exchange);
  },
  async unload(): Promise<void> {
    await runner?.close();
    runner = undefined;
    // The KV pool is freed only by a collection.
    globalThis.gc?.();
  },
  async runStep(sequences: readonly StepSequence[], hidden: Float32Array | undefined): Promise<StepOutput> {
    const output = await forRun().runStep(sequences, hidden);
    collectAfter(isTile(sequences[0].pass) ? Infinity : sum(sequences.map(({ tokens }) => tokens.length)));
    return output;
  },
  runDirect: (chunk: DirectChunk): Promise<Float32Array> => forRun().runDirect(chunk),
  follow(): Promise<never> {
    const own = forRun();
    return groupOfRun().follow(own.settings, async (chunks) => {
      await own.follow(chunks);
      collectAfter(sum(chunks.map(({ tokens }) => tokens)));
    });
  },
};

export type WorkerApi = typeof api;
serveCalls(api, obey);
