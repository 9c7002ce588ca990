// The real cluster, queues, engines, memberships and stages. Only the clock, the network and the workers are pretend.

import { SimulatedClock } from "../../bench/simulated-clock.js";
import { Cluster } from "../../gateway/cluster/cluster.js";
import { DraftRing } from "../../gateway/engine/drafts/draft-ring.js";
import { Isolation } from "../../gateway/engine/isolation.js";
import { JobQueue } from "../../gateway/models/queue.js";
import { seeded } from "./fixtures.js";
import {
  BLOCK,
  CONTEXT,
  DEFAULT_MODEL,
  footprintOf,
  introductionOf,
  LAYERS,
  slicingFor,
  VOCABULARY,
} from "./simulated-model.js";
import { SimulatedNode } from "./simulated-node.js";

export { CONTEXT, expectedFor, jobOf, LAYERS, POISON } from "./simulated-model.js";

/** How long a node waits for a silent gateway before it hangs up. */
const KEEPALIVE_MS = 4000;

/** Resolves once no promise has anything left to run. */
const settled = () => new Promise((resolve) => process.nextTick(resolve));

/** Lets promises settle between timers, as the event loop does. */
class AsyncClock extends SimulatedClock {
  failure;

  async advance(ms) {
    const untilMs = this.nowMs() + ms;
    await settled();
    do await settled();
    while (!this.failure && this.fireNext(untilMs));
    if (this.failure) throw this.failure;
  }
}

class SimulatedModel {
  readonly plans = [];
  readonly deployment;
  readonly queue;

  /** Options not named here go to the queue. */
  constructor(
    private readonly cluster,
    readonly name,
    {
      kvTokens = CONTEXT,
      block = BLOCK,
      replicas = 1,
      pinned = false,
      mostContext = undefined,
      obstacleOn = () => undefined,
      objective = "throughput",
      tensorParallel = undefined,
      draft = undefined,
      ...queueOptions
    },
  ) {
    const footprint = footprintOf(LAYERS, block);
    const requirements = {
      footprints: { cpu: footprint, gpu: footprint },
      contextTokens: CONTEXT,
      kvTokens: kvTokens === "auto" ? undefined : kvTokens,
      objective,
      tensorParallel,
      slicing: (tensorParallel ? tensorParallel > 1 : objective === "latency") ? slicingFor(block) : undefined,
    };
    if (mostContext) {
      const fixed = { ...requirements };
      requirements.longer = { mostTokens: mostContext, at: (contextTokens) => ({ ...fixed, contextTokens }) };
    }
    this.deployment = cluster.add({ requirements, replicas, pinned, obstacleOn, introduction: introductionOf(name) });
    if (draft) {
      const small = footprintOf(LAYERS, { ...BLOCK, bytes: 10_000 });
      const needs = {
        footprints: { cpu: small, gpu: small },
        contextTokens: CONTEXT,
        kvTokens: CONTEXT,
        objective: "latency",
      };
      const introduction = { ...introductionOf(draft), isDraft: true };
      const { rings } = cluster.add({
        requirements: needs,
        replicas: 1,
        pinned: false,
        target: this.deployment,
        obstacleOn,
        introduction,
      });
      queueOptions.draftModel = new DraftRing(rings[0], { ...queueOptions, vocabulary: VOCABULARY, drafts: false });
    }
    this.queue = new JobQueue(this.deployment, {
      vocabulary: VOCABULARY,
      chunkTokens: 24,
      maxQueued: 100,
      drafts: true,
      recoveryTimeoutMs: 60_000,
      ...queueOptions,
    });
    this.deployment.on("live", (plan) => this.plans.push(plan));
  }

  get state() {
    return this.deployment.status.state;
  }

  /** Resolves, once the clock has run far enough, with what the job yielded and how it ended. */
  submit(job, signal = new AbortController().signal) {
    const events = this.queue.submit(job, signal);
    return (async () => {
      const values = [];
      try {
        for await (const event of events)
          values.push(...(event.type === "token" ? [event.id] : event.scores.map(({ logprob }) => logprob)));
        return { values };
      } catch (error) {
        return { values, error };
      }
    })();
  }

  async unload() {
    await this.queue.drain();
    this.queue.close();
    this.cluster.remove(this.deployment);
  }
}

export class Simulation {
  readonly clock = new AsyncClock();
  readonly nodes = [];
  /** Every step that the gateway has sent. */
  readonly steps = [];
  readonly random;
  readonly cluster;
  /** The first model, and its parts. */
  readonly model;
  readonly deployment;
  readonly ring;
  readonly queue;
  readonly plans;
  /** How long a worker takes over a step. */
  stepMsOf = (_settings, _tokens) => 1 + 4 * this.random();
  unreachable = (_from, _to) => false;
  private readonly isolation = new Isolation();
  private pausedUntilMs = -Infinity;

  /** Options not named here go to the first model. */
  constructor(seed, { minNodes = 1, ...options } = {}) {
    this.random = seeded(seed);
    this.cluster = new Cluster({ minNodes, minNodesTimeoutMs: 60_000, firstEpoch: 1, clock: this.gatewayClock() });
    this.model = this.addModel(DEFAULT_MODEL, options);
    ({ deployment: this.deployment, queue: this.queue, plans: this.plans } = this.model);
    [this.ring] = this.deployment.rings;
  }

  addModel(name, options = {}) {
    return new SimulatedModel(this.cluster, name, {
      clock: this.gatewayClock(),
      isolation: this.isolation,
      ...options,
    });
  }

  /** `layers` is how many it has memory for. `hello` overrides what it says of itself, such as `flops`. */
  join(name, layers = LAYERS, hello = {}) {
    const instance = `${name}#${this.nodes.length}`;
    const node = new SimulatedNode(this, {
      id: name,
      name,
      instance,
      address: { host: name, port: 1 },
      advertisedHost: "",
      device: "cpu",
      threads: 1,
      flops: 1,
      memory: [{ id: instance, bytes: (layers + 0.5) * 1e6 }],
      ...hello,
    });
    this.nodes.push(node);
    return node;
  }

  /** The gateway runs nothing for `ms`. If that is long enough its nodes hang up, and return one by one after it. */
  pauseGateway(ms) {
    this.pausedUntilMs = this.clock.nowMs() + ms;
    if (ms <= KEEPALIVE_MS) return;
    this.clock.after(KEEPALIVE_MS, () => {
      for (const node of this.nodes) node.disconnect(ms - KEEPALIVE_MS + 2000 * this.random());
    });
  }

  submit(job, signal?) {
    return this.model.submit(job, signal);
  }

  // What follows is for the nodes.

  /** A node refused a step as malformed, which the gateway must never cause. */
  fail = (error) => {
    this.clock.failure ??= error;
  };

  nodeAt(peer) {
    return this.nodes.find(({ member }) => member.instance === peer.instance);
  }

  sleep(ms) {
    return new Promise((resolve) => this.clock.after(ms, resolve));
  }

  /** Delivers in order, each after its own delay on top of `delayMs`. */
  channel(delayMs) {
    let lastMs = 0;
    return (deliver) => {
      lastMs = Math.max(lastMs, this.clock.nowMs() + delayMs + 3 * this.random());
      this.clock.at(lastMs, deliver);
    };
  }

  channelToGateway(delayMs) {
    const channel = this.channel(delayMs);
    return (deliver) => channel(() => this.onGateway(deliver));
  }

  /** Runs `action` at once, or when the gateway wakes. */
  onGateway(action) {
    if (this.clock.nowMs() < this.pausedUntilMs) this.clock.at(this.pausedUntilMs, () => this.onGateway(action));
    else action();
  }

  private gatewayClock() {
    const { clock } = this;
    return {
      nowMs: () => clock.nowMs(),
      sincePauseMs: () => clock.nowMs() - this.pausedUntilMs,
      after: (delayMs, action) => {
        let wanted = true;
        clock.after(delayMs, () => wanted && this.onGateway(() => wanted && action()));
        return () => (wanted = false);
      },
    };
  }
}
