// Which replica has each of one model's sequences. Those that none has are held here until one can take them.
import { sum } from "../../shared/sum.js";
import type { Deployment } from "../cluster/deployment.js";
import { Admission, type Load } from "../engine/admission.js";
import { Engine, type EngineOptions } from "../engine/engine.js";
import type { Job } from "../engine/job.js";
import type { Sequence } from "../engine/sequence.js";
import type { Prompt } from "../engine/tokens.js";
import type { Ring } from "../ring/ring.js";
import type { Requests } from "./requests.js";
import { chooseReplica } from "./routing.js";

function totalOf(loads: readonly Load[]): Load {
  const total = (field: keyof Load): number => sum(loads.map((load) => load[field]));
  return {
    running: total("running"),
    waiting: total("waiting"),
    pages: total("pages"),
    usedPages: total("usedPages"),
    cachedPages: total("cachedPages"),
  };
}

export class Dispatcher {
  /** One for each of the deployment's rings, in their order. */
  readonly engines: readonly Engine[];
  /** The sequences that no replica has. It has no pages, so none of them starts. */
  private readonly held: Admission;
  /** Those that a replica has, or had before its epoch ended. They go on even while the model yields. */
  private readonly started = new Set<Sequence>();

  constructor(
    private readonly deployment: Deployment,
    private readonly requests: Requests,
    options: EngineOptions,
  ) {
    this.held = new Admission(requests.line);
    this.engines = deployment.rings.map((ring) => new Engine(ring, requests.line, options));
    for (const engine of this.engines) engine.on("unmasked", (sequence) => this.engineOf(sequence)?.pumpSoon());
  }

  get load(): Load {
    return totalOf([this.held, ...this.engines].map(({ load }) => load));
  }

  get heldSequences(): ReadonlySet<Sequence> {
    return this.held.waiting;
  }

  get isLive(): boolean {
    return this.liveEngines().length > 0;
  }

  /** Whether some work has begun that must end before the model can be swapped out. */
  get isRunning(): boolean {
    return this.started.size > 0 || this.requests.anyIsMidway;
  }

  /** Held sequences count as waiting for the first replica that has a plan. */
  loadOf(ring: Ring): Load {
    const { rings } = this.deployment;
    const { load } = this.engines[rings.indexOf(ring)];
    return ring === (rings.find(({ plan }) => plan) ?? rings[0]) ? totalOf([load, this.held.load]) : load;
  }

  hasRoom(jobs: readonly Job[], maxQueued: number): boolean {
    const open = this.deployment.usage.yielding ? [] : this.liveEngines();
    const queues: readonly (Engine | Admission)[] = open.length > 0 ? open : [this.held];
    return queues.some((queue) => queue.hasRoom(jobs, maxQueued));
  }

  hold(sequences: readonly Sequence[]): void {
    this.held.add(sequences);
  }

  /** Lets the later parts of a request go on even while the model yields. */
  markStarted(sequences: readonly Sequence[]): void {
    for (const sequence of sequences) this.started.add(sequence);
  }

  /** Holds a sequence again that has grown too long for its replica. */
  takeBack(sequence: Sequence, engine: Engine): void {
    engine.remove(sequence);
    sequence.rewind();
    this.held.add([sequence]);
  }

  remove(sequence: Sequence): void {
    (this.engineOf(sequence) ?? this.held).remove(sequence);
    this.started.delete(sequence);
  }

  /** Gives the held sequences to live replicas. The choices of one prompt go together, since they share its pages. */
  dispatch(onUnrunnable: (sequence: Sequence) => void): void {
    const open = this.liveEngines();
    const byPrompt = new Map<Prompt, Sequence[]>();
    for (const sequence of [...this.held.waiting].sort((a, b) => a.id - b.id)) {
      if (!this.deployment.usage.yielding) this.requests.noteBegun(sequence.request);
      else if (!this.started.has(sequence) && !this.mayBeAwaited(sequence)) continue;
      if (!open.some((engine) => engine.canRun(sequence))) {
        onUnrunnable(sequence);
        continue;
      }
      this.held.remove(sequence);
      this.started.add(sequence);
      const { prompt } = sequence.tokens;
      byPrompt.set(prompt, [...(byPrompt.get(prompt) ?? []), sequence]);
    }
    for (const choices of byPrompt.values()) {
      const able = open.filter((engine) => choices.every((choice) => engine.canRun(choice)));
      chooseReplica(able, choices[0]).add(choices);
    }
    for (const { admission } of open) admission.admit();
  }

  private liveEngines(): Engine[] {
    return this.engines.filter(({ ring }) => ring.isLive);
  }

  private engineOf(sequence: Sequence): Engine | undefined {
    return this.engines.find((engine) => engine.has(sequence));
  }

  /** Requests share a picture's encoding, so one that keeps the model in memory may be waiting for another's tiles. */
  private mayBeAwaited({ job: { task } }: Sequence): boolean {
    return task.type === "encode" && task.pixels !== undefined && this.requests.anyIsMidway;
  }
}
