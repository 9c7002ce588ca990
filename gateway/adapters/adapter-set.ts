// The adapters that one model is served with. A change gives the model a new plan, in which the nodes reload its layers.
import { adapterLayoutOf } from "../../shared/adapters/layout.js";
import { invalid, RingletError } from "../../shared/errors.js";
import type { ModelSpec } from "../../shared/model/spec.js";
import { sum } from "../../shared/sum.js";
import type { Deployment } from "../cluster/deployment.js";
import { type Requirements, withLayerBytes } from "../ring/requirements.js";
import type { FittedAdapter } from "./fitted-adapter.js";

export const MAX_ADAPTERS = 32;
export const NO_ROOM_FOR_ADAPTER = "the nodes have no memory left for the adapter";

export class AdapterSet {
  /** One may be there twice, under two names. */
  private adapters: readonly FittedAdapter[] = [];

  /** `requirements` are those of the model alone. */
  constructor(
    private readonly spec: ModelSpec,
    private readonly deployment: Deployment,
    private readonly requirements: Requirements,
  ) {}

  get size(): number {
    return this.adapters.length;
  }

  has(fingerprint: string): boolean {
    return this.find(fingerprint) !== undefined;
  }

  bytesOf(fingerprint: string, layer: number): Uint8Array {
    const adapter = this.find(fingerprint);
    if (!adapter) throw new RingletError("not_found", "the gateway no longer serves that adapter");
    return adapter.bytesOf(layer);
  }

  /** Returns the function that removes it. */
  add(adapter: FittedAdapter): () => void {
    if (this.size >= MAX_ADAPTERS) {
      throw invalid(`a model has at most ${MAX_ADAPTERS} adapters; unload one first`, { code: "too_many_models" });
    }
    this.change([...this.adapters, adapter]);
    return () => this.change(this.adapters.filter((other) => other !== adapter));
  }

  private find(fingerprint: string): FittedAdapter | undefined {
    return this.adapters.find(({ description }) => description.fingerprint === fingerprint);
  }

  private change(adapters: readonly FittedAdapter[]): void {
    const { spec } = this;
    this.adapters = adapters;
    const distinct = [...new Map(adapters.map(({ description }) => [description.fingerprint, description])).values()];
    this.deployment.setAdapters(distinct, (some) => {
      const bytes = spec.blocks.map((_, layer) => sum(some.map((each) => adapterLayoutOf(spec, each, layer).bytes)));
      return withLayerBytes(this.requirements, bytes);
    });
  }
}
