// The inputs that an encoder or a tower reads whole. They need no pages, so they wait only for a place in a step.
import { bytesOf } from "../../shared/floats.js";
import type { StepSequence } from "../../shared/generated/node_service.js";
import type { ModelSpec } from "../../shared/model/spec.js";
import type { StepLimits } from "../../shared/step-limits.js";
import { fitOneStep, isTile, type PassSize, passSizeOf } from "../../shared/wire/pass.js";
import type { Line } from "./admission.js";
import type { Request, Sequence } from "./sequence.js";

interface Entry {
  readonly sequence: Sequence;
  readonly message: StepSequence;
  readonly size: PassSize;
}

export class Passes {
  /** The rows of hidden states in all that it holds. */
  rows = 0;
  private readonly entries = new Map<Sequence, Entry>();
  /** Those that no step has carried yet, in the order that they came. */
  private readonly unsent = new Map<Request, Set<Entry>>();
  private readonly sent = new Set<Entry>();
  /** Those suspected of a crash. Noting them as they come is enough: an outage removes every sequence, and adds it anew. */
  private readonly suspects = new Set<Entry>();

  constructor(
    private readonly line: Line,
    private readonly spec: ModelSpec | undefined,
  ) {}

  get size(): number {
    return this.entries.size;
  }

  get running(): number {
    return this.sent.size;
  }

  get waiting(): number {
    return this.size - this.running;
  }

  /** The requests that have inputs waiting. */
  get requests(): number {
    return this.unsent.size;
  }

  get hasSuspect(): boolean {
    return this.suspects.size > 0;
  }

  /** Takes the sequence if it is a pass, and says whether it was. */
  offer(sequence: Sequence): boolean {
    const { spec } = this;
    const { id, generation, request, job } = sequence;
    const { task, prompt } = job;
    if (task.type !== "encode" || !spec || !(spec.encoder || task.pixels)) return false;
    const { typeIds = [], rows = [], pixels } = task;
    const pass = { typeIds: [...typeIds], rows: [...rows], pixels: pixels && bytesOf(pixels), size: task.size };
    const message = {
      id,
      generation,
      position: 0,
      tokens: [...prompt],
      pages: [],
      targets: [],
      failure: "",
      pass,
    };
    const entry = { sequence, message, size: passSizeOf(message, spec) };
    this.entries.set(sequence, entry);
    this.unsent.set(request, (this.unsent.get(request) ?? new Set<Entry>()).add(entry));
    if (sequence.crashes.suspect) this.suspects.add(entry);
    this.rows += entry.size.rows;
    return true;
  }

  /** Says whether it had the sequence. */
  remove(sequence: Sequence): boolean {
    const entry = this.entries.get(sequence);
    if (!entry) return false;
    this.entries.delete(sequence);
    this.leaveLine(entry);
    this.sent.delete(entry);
    this.suspects.delete(entry);
    this.rows -= entry.size.rows;
    return true;
  }

  /** The next step's inputs, which may be none. A suspect goes alone. */
  take(limits: StepLimits): StepSequence[] {
    const [suspect] = this.suspects;
    const taken = suspect ? [suspect].filter((entry) => !this.sent.has(entry)) : this.fill(limits);
    for (const entry of taken) {
      this.leaveLine(entry);
      this.sent.add(entry);
    }
    for (const request of new Set(taken.map(({ sequence }) => sequence.request))) this.line.sendToBack(request);
    return taken.map(({ message }) => message);
  }

  /** The request that has waited longest goes first, so a query waits for one step of a large batch and no more. */
  private fill(limits: StepLimits): Entry[] {
    const taken: Entry[] = [];
    const inLine = [...this.unsent].sort(([a], [b]) => a.place - b.place);
    for (const [, entries] of inLine.slice(0, limits.logitRows)) {
      for (const entry of entries) {
        const alike = taken.length === 0 || isTile(entry.message.pass) === isTile(taken[0].message.pass);
        const sizes = [...taken, entry].map(({ size }) => size);
        if (!alike || (taken.length > 0 && !fitOneStep(sizes, limits))) break;
        taken.push(entry);
      }
    }
    return taken;
  }

  private leaveLine(entry: Entry): void {
    const { request } = entry.sequence;
    const others = this.unsent.get(request);
    others?.delete(entry);
    if (others?.size === 0) this.unsent.delete(request);
  }
}
