// What a ring of given machines would do with a model, by the placement that a gateway uses.
import { demandOf, type Need } from "../gateway/ring/demand.js";
import { type Candidate, place, unsuitable } from "../gateway/ring/placement.js";
import { plannedBytes } from "../gateway/ring/plan.js";
import { parseDevice } from "../shared/devices.js";
import { deviceRefusal } from "../shared/model/device-support.js";
import { QUANTS, type Quant } from "../shared/model/layout.js";
import type { Model } from "../shared/model/manifest.js";
import type { LayerRange } from "../shared/model/spec.js";

const LEAST_CONTEXT_TOKENS = 256;

export interface Machine {
  readonly bytes: number;
  readonly device: string;
}

interface Share extends Machine {
  /** Null for a standby. */
  readonly layers: LayerRange | null;
  readonly plannedBytes: number;
}

export type Forecast = {
  /** The longest context that fits with each quantisation; 0 if the weights do not. */
  readonly maxContext: Readonly<Record<string, number>>;
} & (
  | { readonly fits: true; readonly kvTokens: number; readonly nodes: readonly (Share & { readonly number: number })[] }
  | { readonly fits: false; readonly missingBytes: number; readonly reason: string }
);

type Numbered = Candidate & Machine & { readonly number: number };

function tryPlacing(model: Model, nodes: readonly Numbered[], need: Need) {
  const demand = demandOf(model, need);
  const refusals = nodes.map(
    (node) => deviceRefusal(model, need.quant, parseDevice(node.device).kind) ?? unsuitable(node, demand),
  );
  const usable = nodes.filter((_, index) => !refusals[index]);
  const refusal = refusals.find(Boolean);
  return { demand, refusal, placement: place(usable, demand) };
}

function longestContext(model: Model, nodes: readonly Numbered[], need: Need, quant: Quant): number {
  const fits = (contextTokens: number): boolean =>
    tryPlacing(model, nodes, { ...need, quant, contextTokens, kvTokens: undefined }).placement.fits;
  const { maxPositions } = model.spec;
  if (fits(maxPositions)) return maxPositions;
  let [low, high] = [0, Math.ceil(maxPositions / LEAST_CONTEXT_TOKENS)];
  while (high - low > 1) {
    const middle = Math.floor((low + high) / 2);
    if (fits(middle * LEAST_CONTEXT_TOKENS)) low = middle;
    else high = middle;
  }
  return low * LEAST_CONTEXT_TOKENS;
}

/** The machines are taken to be equally fast. */
export function forecast(model: Model, machines: readonly Machine[], need: Need): Forecast {
  const nodes = machines.map((machine, index) => ({
    ...machine,
    number: index + 1,
    flops: 1,
    threads: 1,
    memory: [{ id: String(index), bytes: machine.bytes }],
  }));
  const maxContext = Object.fromEntries(QUANTS.map((quant) => [quant, longestContext(model, nodes, need, quant)]));
  const { demand, refusal, placement } = tryPlacing(model, nodes, need);
  if (!placement.fits) return { ...placement, reason: refusal ?? placement.reason, maxContext };

  const { stages, kvTokens } = placement;
  const shares = [...new Set([...stages.map(({ node }) => node), ...nodes])].map((node) => {
    const stage = stages.find((each) => each.node === node);
    const { number, bytes, device } = node;
    const planned = stage ? plannedBytes(demand, kvTokens, stage) : 0;
    return { number, bytes, device, layers: stage?.layers ?? null, plannedBytes: planned };
  });
  return { fits: true, kvTokens, nodes: shares, maxContext };
}
