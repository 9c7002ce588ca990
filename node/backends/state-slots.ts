// The states of a range's recurrent layers. They are inputs and outputs of the graph, and lie in the host's memory.
import { Tensor } from "onnxruntime-node";
import { valuesIn } from "../../shared/checkpoint/location.js";
import { stateShapesOf } from "../../shared/model/parts/delta-net.js";
import { stateName } from "../model/delta-net.js";
import type { Chunk, RunnerSettings } from "./backend.js";
import { floatsOf, joinFloats } from "./tensors.js";

/** A run holds the old and the new states of all its sequences, and a GPU holds each layer's in one buffer. */
const MAX_RUN_SEQUENCES = 16;

/** An array for each part of each layer's state. None is ever written to. */
type State = readonly Float32Array[];

function slotsOf({ state, pages }: Chunk): NonNullable<Chunk["state"]> {
  return state ?? { from: pages[0], to: pages[0] };
}

/**
 * Gives a state's memory back now. If that were left to the garbage collector, each step's states would land in fresh
 * pages, which takes twice as long. Node.js 20 lacks `transfer`, so there it does nothing.
 */
function free(state: State | undefined): void {
  for (const { buffer } of state ?? []) {
    if ("transfer" in buffer && typeof buffer.transfer === "function") buffer.transfer(0);
  }
}

export class StateSlots {
  private readonly parts: readonly { readonly name: string; readonly dims: readonly number[] }[];
  private readonly slots = new Map<number, State>();
  /** The last run's states, still end to end, since the next run is often of the same sequences. */
  private latest: { readonly slots: readonly number[]; readonly joined: State } | undefined;

  /** The input states of the run in progress, to be freed after it. Undefined when they may belong to a slot. */
  private fed: State | undefined;

  constructor({ cache, layers }: RunnerSettings) {
    this.parts = cache.model.spec.blocks.slice(layers.start, layers.end).flatMap(({ mixer }, index) => {
      const shapes = mixer.kind === "delta" ? Object.entries(stateShapesOf(mixer)) : [];
      return shapes.map(([part, dims]) => ({ name: stateName(part, layers.start + index), dims }));
    });
  }

  get outputs(): string[] {
    return this.parts.map(({ name }) => `new_${name}`);
  }

  /** The recurrent operators take only sequences of one length, so a chunk of another length starts a new run. */
  runsOf<Each extends Chunk>(chunks: readonly Each[]): (readonly Each[])[] {
    if (this.parts.length === 0) return [chunks];
    const runs: Each[][] = [];
    for (const chunk of chunks) {
      const open = runs.at(-1);
      if (open?.[0].tokens === chunk.tokens && open.length < MAX_RUN_SEQUENCES) open.push(chunk);
      else runs.push([chunk]);
    }
    return runs;
  }

  feeds(run: readonly Chunk[]): Record<string, Tensor> {
    if (this.parts.length === 0) return {};
    const continued = this.continued(run);
    const joined = continued ?? this.gather(run);
    this.fed = continued ?? (run.length > 1 ? joined : undefined);
    const states = this.parts.map(({ name, dims }, part) => [name, new Tensor(joined[part], [run.length, ...dims])]);
    return { sequence_shape: new Tensor("int64", [run.length, run[0].tokens, -1], [3]), ...Object.fromEntries(states) };
  }

  store(run: readonly Chunk[], results: Readonly<Record<string, Tensor>>): void {
    if (this.parts.length === 0) return;
    const slots = run.map((chunk) => slotsOf(chunk).to);
    free(this.fed);
    for (const slot of slots) {
      free(this.slots.get(slot));
      this.slots.delete(slot);
    }
    this.latest = { slots, joined: this.outputs.map((name) => floatsOf(results[name])) };
  }

  /** The last run's states, if this run replaces just those. */
  private continued(run: readonly Chunk[]): State | undefined {
    const { latest } = this;
    const goesOn = (chunk: Chunk, index: number): boolean => {
      const { from, to } = slotsOf(chunk);
      return chunk.position > 0 && from === to && from === latest?.slots[index];
    };
    return latest?.slots.length === run.length && run.every(goesOn) ? latest.joined : undefined;
  }

  private gather(run: readonly Chunk[]): State {
    this.settle();
    // A sequence that failed on an earlier node has no state here, and its results are not used.
    const states = run.map((chunk) => (chunk.position > 0 ? this.slots.get(slotsOf(chunk).from) : undefined));
    return this.parts.map(({ dims }, part) =>
      joinFloats(states.map((state) => state?.[part] ?? new Float32Array(valuesIn(dims)))),
    );
  }

  /** Gives each of the last run's states arrays of its own, so that none keeps the others' memory. */
  private settle(): void {
    if (!this.latest) return;
    const { slots, joined } = this.latest;
    for (const [index, slot] of slots.entries()) {
      const own = (all: Float32Array): Float32Array =>
        all.slice((index * all.length) / slots.length, ((index + 1) * all.length) / slots.length);
      this.slots.set(slot, slots.length === 1 ? joined : joined.map(own));
    }
    if (slots.length > 1) free(joined);
    this.latest = undefined;
  }
}
