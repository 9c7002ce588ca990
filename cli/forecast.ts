// What a ring of given machines would do with a model, by the placement that a gateway uses.
import { demandOf, type Need, refusalOf } from "../gateway/ring/demand.js";
import { type Candidate, type Placement, place } from "../gateway/ring/placement.js";
import { plannedBytes } from "../gateway/ring/plan.js";
import type { LayerRange } from "../shared/model/layers.js";
import { QUANTS } from "../shared/model/layout.js";
import type { Model } from "../shared/model/manifest.js";

const CONTEXT_STEP_TOKENS = 256;

export interface Machine {
  readonly bytes: number;
  readonly device: string;
}

/** Named as `ringlet plan --json` prints it. */
export interface Forecast {
  readonly fits: boolean;
  readonly reason?: string;
  readonly missing_bytes?: number;
  readonly kv_tokens?: number;
  /** In ring order, then those that get no layers. */
  readonly nodes: readonly {
    /** Its place in the list of machines, from 1. */
    readonly machine: number;
    readonly device: string;
    readonly layers: LayerRange | null;
    readonly limit_bytes: number;
    readonly planned_bytes: number;
    readonly problem?: string;
  }[];
  /** The longest context that fits with each quantisation; 0 if none does. */
  readonly max_context: Readonly<Record<string, number>>;
}

type Node = Candidate & Machine;

function placeOn(nodes: readonly Node[], model: Model, need: Need): Placement<Node> {
  const demand = demandOf(model, need);
  return place(
    nodes.filter((node) => !refusalOf(node, model, need.quant, demand)),
    demand,
  );
}

function longestContext(nodes: readonly Node[], model: Model, need: Need): number {
  const fits = (contextTokens: number): boolean =>
    placeOn(nodes, model, { ...need, contextTokens, kvTokens: undefined }).fits;
  const { maxPositions } = model.spec;
  if (fits(maxPositions)) return maxPositions;
  let [low, high] = [0, Math.ceil(maxPositions / CONTEXT_STEP_TOKENS)];
  while (high - low > 1) {
    const middle = Math.floor((low + high) / 2);
    if (fits(middle * CONTEXT_STEP_TOKENS)) low = middle;
    else high = middle;
  }
  return low * CONTEXT_STEP_TOKENS;
}

/** The changes that were tried and make the model fit, besides more memory. */
function curesOf(nodes: readonly Node[], model: Model, need: Need, longest: Forecast["max_context"]): string[] {
  const { quant, contextTokens, kvTokens } = need;
  const fits = (change: Partial<Need>): boolean => placeOn(nodes, model, { ...need, ...change }).fits;
  const withoutPool = kvTokens === undefined ? "" : " without --kv-tokens";
  if (withoutPool && fits({ kvTokens: undefined })) return ["leave out --kv-tokens"];
  const smallerQuants = QUANTS.slice(QUANTS.indexOf(quant) + 1);
  const context = (tokens: number): string => (tokens < contextTokens ? ` --context ${tokens}` : "");
  const cures = [
    ...(longest[quant] > 0 ? [`use${context(longest[quant])}`] : []),
    ...smallerQuants.filter((each) => longest[each] > 0).map((each) => `use --quant ${each}${context(longest[each])}`),
  ];
  return cures.map((cure) => cure + withoutPool);
}

/** The machines are taken to be equally fast. */
export function forecast(model: Model, machines: readonly Machine[], need: Need): Forecast {
  const nodes = machines.map(
    (machine, index): Node => ({
      ...machine,
      flops: 1,
      threads: 1,
      memory: [{ id: String(index), bytes: machine.bytes }],
    }),
  );
  const demand = demandOf(model, need);
  const placement = placeOn(nodes, model, need);
  const { stages, kvTokens } = placement.fits ? placement : { stages: [], kvTokens: 0 };
  const longest = Object.fromEntries(QUANTS.map((quant) => [quant, longestContext(nodes, model, { ...need, quant })]));
  // Placement's own advice follows a semicolon, and is untried.
  const advised = (reason: string): string =>
    `${reason.split("; ")[0]}; ${["add a machine", ...curesOf(nodes, model, need, longest)].join(", or ")}`;
  return {
    fits: placement.fits,
    ...(placement.fits
      ? { kv_tokens: kvTokens }
      : { reason: advised(placement.reason), missing_bytes: placement.missingBytes }),
    nodes: [...new Set([...stages.map(({ node }) => node), ...nodes])].map((node) => {
      const stage = stages.find((each) => each.node === node);
      return {
        machine: nodes.indexOf(node) + 1,
        device: node.device,
        layers: stage?.layers ?? null,
        limit_bytes: node.bytes,
        planned_bytes: stage ? plannedBytes(demand, kvTokens, stage) : 0,
        problem: refusalOf(node, model, need.quant, demand),
      };
    }),
    max_context: longest,
  };
}
