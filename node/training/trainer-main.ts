// The process that trains on one stage's layers. It ends with the run, and so gives all of its memory back.
import type { Update } from "../../shared/generated/node_service.js";
import { serveCalls } from "../worker-rpc.js";
import { LayerTrainer, type TrainerSettings } from "./layer-trainer.js";

let trainer: LayerTrainer | undefined;

function loaded(): LayerTrainer {
  if (!trainer) throw new Error("no run is open");
  return trainer;
}

/** A run's tensors are megabytes behind small handles, which the collector would let pile up. */
async function collecting<T>(run: Promise<T>): Promise<T> {
  const result = await run;
  setImmediate(() => globalThis.gc?.({ type: "minor" }));
  return result;
}

const api = {
  async load(settings: TrainerSettings): Promise<void> {
    trainer = await LayerTrainer.load(settings);
  },
  begin: (...args: Parameters<LayerTrainer["begin"]>): void => loaded().begin(...args),
  forward: (id: number, layer: number): Promise<void> => collecting(loaded().forward(id, layer)),
  score: (...args: Parameters<LayerTrainer["score"]>): Promise<number> => collecting(loaded().score(...args)),
  backward: (...args: Parameters<LayerTrainer["backward"]>): Promise<void> => collecting(loaded().backward(...args)),
  flowing: (id: number): Float32Array => loaded().flowing(id),
  end(id: number): void {
    loaded().end(id);
    globalThis.gc?.();
  },
  read: (layer: number, start: number, end: number): Float32Array => loaded().stateOf(layer).range(start, end).slice(),
  write: (layer: number, start: number, values: Float32Array): void =>
    loaded()
      .stateOf(layer)
      .range(start, start + values.length)
      .set(values),
  gradientSquares: (): number[] => loaded().gradientSquares(),
  update: (update: Update): void => loaded().update(update),
};

export type TrainerApi = typeof api;
serveCalls(api);
