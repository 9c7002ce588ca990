// An adapter on one base. Where Ringlet fuses modules, such as Q, K and V, it fuses their updates too: the As are
// stacked, and the Bs lie along a diagonal.
import { adapterLayoutOf } from "../../shared/adapters/layout.js";
import { type AdaptableModule, adaptableModulesOf } from "../../shared/adapters/modules.js";
import { fingerprintOf } from "../../shared/checkpoint/opened.js";
import { renamed } from "../../shared/checkpoint/tensor-names.js";
import { invalid, type RingletError } from "../../shared/errors.js";
import { bytesOf } from "../../shared/floats.js";
import { quote } from "../../shared/format.js";
import type { Adapter } from "../../shared/generated/ring_service.js";
import type { Model } from "../../shared/model/manifest.js";
import type { ModelSpec } from "../../shared/model/spec.js";
import { sum } from "../../shared/sum.js";
import type { LoraPair, PeftAdapter } from "./peft-adapter.js";
import { targetsEveryLayer } from "./peft-config.js";

export interface FittedAdapter {
  /** As the nodes are told of it. */
  readonly description: Adapter;
  bytesOf(layer: number): Uint8Array;
}

/** One of the adapter's updates, with the base's module that it applies to. */
interface Update {
  readonly module: AdaptableModule;
  readonly pair: LoraPair;
}

function forAnotherBase(why: string): RingletError {
  return invalid(`it is for another base: ${why}`);
}

function updateFor({ spec, manifest }: Model, modules: ReadonlyMap<string, AdaptableModule>, pair: LoraPair): Update {
  const name = renamed(spec, pair.module);
  const module = modules.get(name);
  if (!module) {
    const exists = name === "lm_head" || Object.hasOwn(manifest.tensors, `${name}.weight`) || /vis(ion|ual)/.test(name);
    if (!exists) throw forAnotherBase(`this one has no module ${quote(pair.module)}`);
    throw invalid(`it adapts ${quote(pair.module)}, which is not supported; merge the adapter into its base`);
  }
  const [own, theirs] = [[module.rows, module.weight.columns].join(" × "), [pair.rows, pair.columns].join(" × ")];
  if (own !== theirs) throw forAnotherBase(`${quote(pair.module)} is ${theirs} in that one, and ${own} in this`);
  return { module, pair };
}

/** A deeper model of the same widths would take a shallower one's adapter without complaint. */
function checkDepth(spec: ModelSpec, { config }: PeftAdapter, updates: readonly Update[]): void {
  const depth = 1 + Math.max(...updates.map(({ module }) => module.layer));
  if (
    depth < spec.layers &&
    adaptableModulesOf(spec, spec.layers - 1).some(({ name }) => targetsEveryLayer(config, name))
  ) {
    throw forAnotherBase(`that one has ${depth} layers, and this has ${spec.layers}`);
  }
}

function fuse(updates: readonly Update[], a: Float32Array, b: Float32Array): void {
  const totalRank = sum(updates.map(({ pair }) => pair.rank));
  let firstRank = 0;
  for (const { module, pair } of updates) {
    const { rank, rows, columns, scale } = pair;
    const [ownA, ownB] = pair.read();
    a.set(ownA, firstRank * columns);
    for (let row = 0; row < rows; row++) {
      const to = (module.firstRow + row) * totalRank + firstRank;
      for (let i = 0; i < rank; i++) b[to + i] = scale * ownB[row * rank + i];
    }
    firstRank += rank;
  }
}

/** Throws unless each of the adapter's modules is one of the model's, in the same shape. */
export function fitAdapter(adapter: PeftAdapter, model: Model): FittedAdapter {
  const { spec, manifest } = model;
  const modules = spec.blocks.flatMap((_, layer) => adaptableModulesOf(spec, layer));
  const byName = new Map(modules.map((module) => [module.name, module]));
  const updates = adapter.pairs.map((pair) => updateFor(model, byName, pair));
  checkDepth(spec, adapter, updates);
  const updatesOf = (layer: number, name: string): Update[] =>
    updates.filter(({ module }) => module.layer === layer && module.weight.name === name);
  const weights = modules
    .filter(({ firstRow }) => firstRow === 0)
    .map(({ layer, weight: { name } }) => ({
      layer,
      name,
      rank: sum(updatesOf(layer, name).map(({ pair }) => pair.rank)),
    }))
    .filter(({ rank }) => rank > 0);
  const description = { fingerprint: fingerprintOf([manifest.fingerprint, adapter.fingerprint]), weights };
  return {
    description,
    bytesOf(layer) {
      const { matrices, bytes } = adapterLayoutOf(spec, description, layer);
      const all = new Float32Array(bytes / 4);
      for (const [name, [a, b]] of matrices)
        fuse(updatesOf(layer, name), all.subarray(a.offset / 4), all.subarray(b.offset / 4));
      return bytesOf(all);
    },
  };
}
