// The real queue and engine over a pipeline that computes nothing, so that it can take prompts of any length. A step takes
// simulated time in proportion to its tokens, as on a CPU.
import { EventEmitter } from "node:events";
import { SimulatedClock } from "../../bench/simulated-clock.js";
import { Isolation } from "../../gateway/engine/isolation.js";
import { JobQueue } from "../../gateway/models/queue.js";
import { Outage } from "../../gateway/ring/outage.js";
import { DEVICES } from "../../shared/devices.js";
import { tailPagesFor } from "../../shared/model/tail.js";
import { sum } from "../../shared/sum.js";
import { checkStep } from "../../shared/wire/step.js";
import { GREEDY } from "./fixtures.js";

export const VOCABULARY = 152_000;
export const REPLAN_MS = 100;
const PAGE_TOKENS = 16;
/** Reading the weights takes as long as this many tokens do. */
const RUN_TOKENS = 8;

/** No two seeds give prompts that begin alike. */
export const promptOf = (length, seed = 0) =>
  Array.from({ length }, (_, index) => (index * 7919 + seed * 104_729) % VOCABULARY);

export const jobOf = (prompt, maxTokens, sampling = {}) => ({
  prompt,
  task: {
    type: "generate",
    maxTokens,
    minTokens: 0,
    endTokens: [],
    ignoreEnd: true,
    sampling: { ...GREEDY, ...sampling },
  },
});

export const choicesOf = (job, count) =>
  Array.from({ length: count }, (_, choice) => ({ ...job, follows: choice > 0 }));

export class TimedRing extends EventEmitter {
  readonly clock = new SimulatedClock();
  isLive = false;
  readonly queue;
  /** Sees each step's sequences as they are sent. */
  onStep = (_sequences) => {};
  /** By sequence id, which counts from 1: when it got each of its tokens. */
  readonly tokenTimes = [];
  private readonly plan;
  private freeAtMs;
  private epoch = 0;

  constructor({ nodes = 1, kvTokens = 65_536, maxQueued = 256, drafts = false, tail = undefined } = {}) {
    super();
    const stages = Array(nodes).fill({ node: { device: "cpu" } });
    this.plan = { pages: kvTokens / PAGE_TOKENS, pageTokens: PAGE_TOKENS, stages, stepLimits: DEVICES.cpu.stepLimits };
    Object.assign(this.plan, { tail, tailPages: tailPagesFor(tail, this.plan.pages, PAGE_TOKENS) });
    const options = {
      tailAt: () => tail,
      vocabulary: VOCABULARY,
      maxQueued,
      drafts,
      recoveryTimeoutMs: 60_000,
    };
    const deployment = Object.assign(new EventEmitter(), {
      rings: [this],
      contextTokens: Infinity,
      status: { state: "recovering", reason: "" },
      usage: { yielding: false },
      claim: () => () => {},
      setRunning() {},
      adapters: { leavesOut: () => false },
    });
    this.queue = new JobQueue(deployment, { ...options, clock: this.clock, isolation: new Isolation() });
    this.goLive();
  }

  get current() {
    return this.isLive ? this.plan : undefined;
  }

  /** One request. Resolves with the error that ended it, if any. */
  submit(jobs, signal = new AbortController().signal) {
    const replies = this.queue.submitAll([jobs].flat(), signal).map(async (events) => {
      for await (const _ of events);
    });
    return Promise.all(replies).then(
      () => undefined,
      (error) => error,
    );
  }

  /** Runs until `done` holds, and returns the time. */
  async until(done = () => this.queue.load.running + this.queue.load.waiting === 0) {
    while (!done()) {
      if (this.clock.nowMs() > 1e7) throw new Error("the ring never got there");
      await this.clock.advance(20);
    }
    return this.clock.nowMs();
  }

  /** Ends the epoch as a dead process does, or as a dropped connection does. */
  interrupt(cause: "lost" | "link") {
    const outage = new Outage("link", "a link broke", this.epoch++, ["node"], 0);
    this.isLive = false;
    this.emit("down", outage);
    outage.noteLoss("node", "the node was lost", 0);
    if (cause === "link") outage.noteReturn("node");
    this.clock.after(REPLAN_MS, () => this.goLive());
  }

  reject(problem) {
    throw new Error(problem);
  }

  send(sequences) {
    const { clock, epoch, freeAtMs } = this;
    checkStep({ sequences }, { ...this.plan, contextTokens: Infinity, vocabulary: VOCABULARY });
    this.onStep(sequences);
    const stageMs = (RUN_TOKENS + sum(sequences.map(({ tokens }) => tokens.length))) / freeAtMs.length;
    let atMs = clock.nowMs();
    for (const stage of freeAtMs.keys()) {
      atMs = Math.max(atMs, freeAtMs[stage]) + stageMs;
      freeAtMs[stage] = atMs;
    }
    const results = sequences.map((sequence) => this.answer(sequence));
    clock.at(atMs, () => epoch === this.epoch && this.deliver(results));
  }

  answer({ id, generation, position, sampling }) {
    const rows = sampling ? 1 + sampling.extraRows : 0;
    const tokens = Array.from({ length: rows }, (_, row) => (id * 1009 + position + row) % VOCABULARY);
    return { id, generation, tokens, scores: [], failure: "" };
  }

  private deliver(results) {
    for (const { id } of results.filter(({ tokens }) => tokens.length > 0)) {
      this.tokenTimes[id] ??= [];
      this.tokenTimes[id].push(this.clock.nowMs());
    }
    this.emit("result", { sequences: results });
  }

  private goLive() {
    this.freeAtMs = this.plan.stages.map(() => 0);
    this.isLive = true;
    this.emit("live", this.plan);
  }
}
