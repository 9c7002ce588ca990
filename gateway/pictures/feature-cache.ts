// What the towers made of recent pictures. A chat sends all of its pictures again with every turn.
import { LRUCache } from "lru-cache";
import { MIB } from "../../shared/format.js";
import type { Grid } from "../../shared/pictures/tiles.js";
import { sum } from "../../shared/sum.js";

/** Holds a conversation with the most pictures for Gemma 3 27B. With less, each turn would encode them all again. */
const MAX_BYTES = 768 * MIB;
/** For an entry's key and objects, which outweigh the one vector that CLIP gives. */
const ENTRY_BYTES = 1024;

export interface Encoded {
  readonly grid: Grid;
  /** For each tile. */
  readonly features: readonly Float32Array[];
}

interface Entry extends Encoded {
  readonly model: string;
}

function sizeOf({ features }: Entry): number {
  return ENTRY_BYTES + sum(features.map(({ byteLength }) => byteLength));
}

/** One for all of a gateway's models, which it tells apart by name. */
export class FeatureCache {
  private readonly entries: LRUCache<string, Entry>;

  constructor(maxBytes = MAX_BYTES) {
    this.entries = new LRUCache({ maxSize: maxBytes, sizeCalculation: sizeOf });
  }

  get(model: string, key: string): Encoded | undefined {
    return this.entries.get(`${key} ${model}`);
  }

  set(model: string, key: string, encoded: Encoded): void {
    this.entries.set(`${key} ${model}`, { ...encoded, model });
  }

  forget(model: string): void {
    for (const [key, entry] of [...this.entries]) if (entry.model === model) this.entries.delete(key);
  }

  bytesOf(model: string): number {
    return sum([...this.entries.values()].filter((entry) => entry.model === model).map(sizeOf));
  }
}
