// The real engine and coordinator on a fake clock, with fake nodes that keep pages as real ones do.

import { SimulatedClock } from "../../bench/simulated-clock.js";
import { Engine } from "../../gateway/engine/engine.js";
import { Coordinator } from "../../gateway/ring/coordinator.js";
import { Failure_Kind } from "../../shared/generated/ring_service.js";
import { checkStep } from "../../shared/wire/step.js";
import { GREEDY, seeded } from "./fixtures.js";

export const LAYERS = 6;
export const CONTEXT = 160;
const VOCABULARY = 12;
const END = 0;
/** A node that is sent this token in a step dies. */
export const POISON = VOCABULARY - 1;

const FOOTPRINT = {
  layers: LAYERS,
  layerBytes: 1e6,
  embeddingBytes: 0,
  headBytes: 0,
  scratchBytes: 0,
  kvBytes: 1,
  layerWork: 1,
  headWork: 1,
};

const mix = (a, b) => (Math.imul(a ^ (a >>> 15) ^ b, 0x2c1b3c6d) + 0x9e37) >>> 0;

/** One layer for one token: it stores its input at `position`, then reads every position so far. */
function attend(layer, input, position, cell) {
  cell(position).value = input;
  let state = layer;
  for (let earlier = 0; earlier <= position; earlier++) state = mix(state, cell(earlier).value);
  return state;
}

/** With an odd seed it mostly counts round, so that drafts are often right; the pages decide when it does not. */
function draw(state, seed, position) {
  const random = mix(state, seed) >>> 8;
  return seed % 2 === 1 && random % 16 > 0 ? 1 + (position % 3) : random % POISON;
}
const score = (state, target) => -(mix(state, target) % 1000);

/** What a job must yield, computed with no pages, steps or faults. */
export function expectedFor({ prompt, targets, generate }) {
  const cells = Array.from({ length: LAYERS }, () => []);
  const forward = (token, position) =>
    cells.reduce((state, own, layer) => attend(layer, state, position, (at) => (own[at] ??= {})), token);
  const states = prompt.map(forward);
  if (targets) return targets.map((target, row) => score(states[row], target));
  const tokens = [draw(states.at(-1), generate.sampling.seed, prompt.length)];
  while (tokens.length < generate.maxTokens && (generate.ignoreEnd || tokens.at(-1) !== END)) {
    const position = prompt.length + tokens.length;
    tokens.push(draw(forward(tokens.at(-1), position - 1), generate.sampling.seed, position));
  }
  return tokens;
}

export function jobOf(prompt, maxTokens, seed = 0, ignoreEnd = true) {
  return { prompt, generate: { maxTokens, minTokens: 0, endTokens: [END], ignoreEnd, sampling: { ...GREEDY, seed } } };
}

class FakeNode {
  alive = true;
  /** Set to make the next step fail, or be passed on twice. */
  mishap: "fail" | "repeat" | undefined;
  /** Never cleared, so that a page read before it is written gives a wrong answer. */
  private readonly pool = new Map();
  private prepared;
  private stage;
  private busyUntilMs = 0;
  private readonly toGateway;
  readonly member;

  constructor(
    private readonly sim,
    name,
    layers,
  ) {
    const fromGateway = sim.channel();
    this.toGateway = sim.channel();
    const instance = `${name}#${sim.nodes.length}`;
    this.member = {
      ...{
        id: name,
        name,
        instance,
        address: { host: name, port: 1 },
        advertisedHost: "",
        device: "cpu",
        threads: 1,
        flops: 1,
      },
      memory: [{ id: instance, bytes: (layers + 0.5) * 1e6 }],
      send: (message) => fromGateway(() => this.alive && this.obey(message)),
      openLink: () => {
        const link = sim.channel();
        return { send: ({ step }) => link(() => this.receive(structuredClone(step))), close() {} };
      },
    };
  }

  tell($case, value) {
    this.toGateway(() => this.sim.ring.receive(this.member, { $case, value }));
  }

  /** The gateway finds out after `noticeMs`; a neighbour may find out first. */
  die(noticeMs) {
    if (!this.alive) return;
    this.alive = false;
    this.sim.clock.after(noticeMs, () => this.sim.ring.lose(this.member, "was lost"));
    for (const other of this.sim.nodes.filter((node) => node.stage?.next?.instance === this.member.instance)) {
      const { epoch } = other.stage;
      this.sim.clock.after(
        2 * noticeMs * this.sim.random(),
        () => other.alive && other.tell("failed", { epoch, kind: Failure_Kind.LINK, reason: "reset" }),
      );
    }
  }

  leave() {
    this.leaving = true;
    this.tell("leave", {});
  }

  stall(ms) {
    this.busyUntilMs = Math.max(this.busyUntilMs, this.sim.clock.nowMs()) + ms;
  }

  private later(ms, action) {
    this.stall(ms);
    this.sim.clock.at(this.busyUntilMs, () => this.alive && action());
  }

  private obey({ $case, value }) {
    const { sim } = this;
    if ($case === "prepare") {
      this.prepared = value;
      const next = value.next && sim.nodes.find((node) => node.member.instance === value.next.instance);
      const broken = next && (!next.alive || sim.unreachable(this.member.id, next.member.id));
      const failed = { epoch: value.epoch, kind: Failure_Kind.LINK, reason: "nothing answers" };
      sim.clock.after(
        100 * sim.random(),
        () => this.alive && (broken ? this.tell("failed", failed) : this.tell("prepared", value.epoch)),
      );
    } else if ($case === "activate") {
      const plan = this.prepared;
      this.stage = undefined;
      this.later(50 * sim.random(), () => {
        this.stage = { ...plan, number: 0, out: sim.channel() };
        this.tell("activated", value);
      });
    } else if ($case === "release") {
      this.stage = undefined;
      if (this.leaving) this.die(1);
    }
  }

  receive(step, states?) {
    const { stage, mishap } = this;
    if (!this.alive || step.epoch !== stage?.epoch) return;
    checkStep(step, { ...stage, contextTokens: CONTEXT, vocabulary: VOCABULARY });
    this.mishap = undefined;
    if (step.sequences.some(({ tokens }) => tokens.includes(POISON))) return this.die(5);
    if (mishap === "fail" || step.number !== stage.number++) {
      this.stage = undefined;
      return this.tell("failed", { epoch: step.epoch, kind: Failure_Kind.STEP, reason: "a step failed" });
    }
    this.later(1 + 4 * this.sim.random(), () => {
      const outputs = step.sequences.map((sequence, index) =>
        this.compute(stage, sequence, states?.[index] ?? sequence.tokens),
      );
      // A step may arrive twice, or long after its epoch has ended.
      const deliver = () => this.passOn(stage, step, outputs);
      stage.out(deliver);
      if (mishap === "repeat") this.sim.clock.after(3000 * this.sim.random(), deliver);
    });
  }

  private compute({ layers, pageTokens }, { position, pages }, inputs) {
    return inputs.map((input, row) => {
      let state = input;
      for (let layer = layers.start; layer < layers.end; layer++) {
        state = attend(layer, state, position + row, (at) => {
          const key = (pages[Math.floor(at / pageTokens)] * pageTokens + (at % pageTokens)) * LAYERS + layer;
          return this.pool.get(key) ?? this.pool.set(key, { value: -1 }).get(key);
        });
      }
      return state;
    });
  }

  private passOn({ next }, step, outputs) {
    if (next) return this.sim.nodes.find((node) => node.member.instance === next.instance).receive(step, outputs);
    const sequences = step.sequences.map(({ id, generation, sampling, targets, position }, index) => ({
      id,
      generation,
      failure: "",
      tokens: sampling
        ? outputs[index]
            .map((state, row) => draw(state, sampling.seed, position + row + 1))
            .slice(-1 - sampling.extraRows)
        : [],
      scores: targets.map((target, row) => ({ logprob: score(outputs[index].at(row - targets.length), target) })),
    }));
    this.sim.ring.receiveResult({ ...step, sequences });
  }
}

export class Simulation {
  readonly clock = new SimulatedClock();
  readonly nodes = [];
  readonly plans = [];
  readonly random;
  readonly ring;
  readonly engine;
  unreachable = (_from, _to) => false;

  constructor(seed, { kvTokens = CONTEXT, minNodes = 1, chunkTokens = 24, recoveryTimeoutMs = 60_000 } = {}) {
    const { clock } = this;
    this.random = seeded(seed);
    const demand = {
      footprints: { cpu: FOOTPRINT, gpu: FOOTPRINT },
      contextTokens: CONTEXT,
      kvTokens,
      objective: "throughput",
    };
    this.ring = new Coordinator({ demand, minNodes, firstEpoch: 1, clock });
    this.engine = new Engine(this.ring, {
      clock,
      vocabulary: VOCABULARY,
      chunkTokens,
      maxQueued: 100,
      drafts: true,
      maxCachedTokens: kvTokens,
      recoveryTimeoutMs,
    });
    this.ring.on("live", (plan) => this.plans.push(plan));
  }

  /** Delivers in order, each after its own delay. */
  channel() {
    let lastMs = 0;
    return (deliver) => {
      lastMs = Math.max(lastMs, this.clock.nowMs() + 3 * this.random());
      this.clock.at(lastMs, deliver);
    };
  }

  /** `layers` is how many it has memory for. */
  join(name, layers = LAYERS) {
    const node = new FakeNode(this, name, layers);
    this.nodes.push(node);
    this.ring.join(node.member);
    return node;
  }

  /** Resolves, once the clock has run far enough, with what the job yielded and how it ended. */
  submit(job, signal = new AbortController().signal) {
    const events = this.engine.submit(job, signal);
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
}
