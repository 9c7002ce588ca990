// What a ring of given machines would do with a model, by the placement that a gateway uses.
import type { Replicas } from "../gateway/cluster/allocate.js";
import { placeReplicas, replicaAdvice } from "../gateway/cluster/replica-advice.js";
import { longestContext } from "../gateway/ring/context.js";
import { groupingView } from "../gateway/ring/grouped-fit.js";
import { type Candidate, type Placement, place } from "../gateway/ring/placement.js";
import { plannedBytes } from "../gateway/ring/plan.js";
import {
  obstacleTo,
  type Requirements,
  requirementsOf,
  type ServingOptions,
  withContext,
} from "../gateway/ring/requirements.js";
import type { LayerRange } from "../shared/model/layers.js";
import { QUANTS, type Quant, ROUNDINGS } from "../shared/model/layout.js";
import { type Model, withoutTower } from "../shared/model/manifest.js";
import type { Portion } from "../shared/model/portion.js";
import type { GroupingView } from "../shared/topology-view.js";
import { type Assumptions, assumedPaces, USUAL } from "./assumed-pace.js";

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
  /** The shortest of the replicas' contexts, or the least that was tried. */
  readonly context_tokens: number;
  /** The smallest of the replicas' pools. An encoder has none. */
  readonly kv_tokens?: number;
  /** How many were placed. */
  readonly replicas: number;
  /** Says so when more replicas would be faster. */
  readonly advice?: string;
  /** The first replica's. */
  readonly tensor_parallel?: GroupingView;
  /** Each replica's in ring order, then those that get no layers. */
  readonly nodes: readonly {
    /** Its place in the list of machines, from 1. */
    readonly machine: number;
    readonly device: string;
    /** From 1. */
    readonly replica: number | null;
    readonly layers: LayerRange | null;
    readonly slice?: Portion;
    readonly limit_bytes: number;
    readonly planned_bytes: number;
    readonly problem?: string;
  }[];
  /** The longest context that fits with each quantisation; 0 if none does. */
  readonly max_context: Readonly<Record<string, number>>;
}

const SMALLER_QUANTS: Readonly<Record<Quant, readonly Quant[]>> = {
  none: ["auto", "mixed", "int8", "int4"],
  int8: ["auto", "mixed", "int4"],
  auto: ["mixed", "int4"],
  mixed: ["int4"],
  int4: [],
};

type Node = Candidate & Machine;

function usable(nodes: readonly Node[], model: Model, requirements: Requirements): Node[] {
  return nodes.filter((node) => !obstacleTo(model, requirements, node));
}

function placeOn(nodes: readonly Node[], model: Model, options: ServingOptions): Placement<Node> {
  const requirements = requirementsOf(model, options);
  return place(usable(nodes, model, requirements), requirements);
}

function longestOn(nodes: readonly Node[], model: Model, options: ServingOptions): number {
  const fits = (contextTokens: number): boolean =>
    placeOn(nodes, model, { ...options, contextTokens, kvTokens: undefined }).fits;
  return longestContext(0, model.spec.maxPositions, fits, CONTEXT_STEP_TOKENS);
}

/** The changes that were tried and make the model fit, besides more memory. */
function curesOf(
  nodes: readonly Node[],
  model: Model,
  options: ServingOptions,
  longest: Forecast["max_context"],
): string[] {
  const { quant, contextTokens, kvTokens } = options;
  const fits = (change: Partial<ServingOptions>): boolean => placeOn(nodes, model, { ...options, ...change }).fits;
  const withoutPool = kvTokens === undefined ? "" : " without --kv-tokens";
  if (withoutPool && fits({ kvTokens: undefined })) return ["leave out --kv-tokens"];
  const smallerQuants = SMALLER_QUANTS[quant].filter((each) => each in longest);
  const context = (tokens: number): string => (tokens < contextTokens ? ` --context ${tokens}` : "");
  const cures = [
    ...(longest[quant] > 0 ? [`use${context(longest[quant])}`] : []),
    ...smallerQuants.filter((each) => longest[each] > 0).map((each) => `use --quant ${each}${context(longest[each])}`),
  ];
  const fitsBlind = model.spec.tower && placeOn(nodes, withoutTower(model), options).fits;
  return [...cures.map((cure) => cure + withoutPool), ...(fitsBlind ? ["use --no-pictures"] : [])];
}

function verdictOf(
  nodes: readonly Node[],
  model: Model,
  options: ServingOptions,
  longest: Forecast["max_context"],
): Pick<Forecast, "fits" | "reason" | "missing_bytes"> {
  const placement = placeOn(nodes, model, options);
  if (placement.fits) return { fits: true };
  const cures = ["add a machine", ...curesOf(nodes, model, options, longest)];
  // Placement's own advice follows a semicolon. It is replaced by the cures that were tried here.
  const reason = `${placement.reason.split("; ")[0]}; ${cures.join(", or ")}`;
  return { fits: false, reason, missing_bytes: placement.missingBytes };
}

/** The machines are taken to be equally fast. */
export function forecast(
  model: Model,
  machines: readonly Machine[],
  options: ServingOptions,
  replicas: Replicas = 1,
  assumptions: Assumptions = USUAL,
): Forecast {
  const requirements = requirementsOf(model, options);
  const { slicing } = requirements;
  const paces = typeof slicing === "object" ? assumedPaces(machines.length, slicing, assumptions) : [];
  const nodes = machines.map(
    (machine, index): Node => ({
      ...machine,
      flops: 1,
      threads: 1,
      pace: paces.at(index),
      memory: [{ id: String(index), bytes: machine.bytes }],
    }),
  );
  const candidates = usable(nodes, model, requirements);
  const placed = placeReplicas(candidates, requirements, replicas);
  const stages = placed.flatMap(({ stages, kvTokens, contextTokens }, index) =>
    stages.map((stage) => ({ ...stage, kvTokens, contextTokens, replica: index + 1 })),
  );
  const longest = Object.fromEntries(
    (model.manifest.quantisation ? QUANTS : ROUNDINGS).map((quant) => [
      quant,
      longestOn(nodes, model, { ...options, quant }),
    ]),
  );
  const tooFew = placed.length > 0 && replicas !== "auto" && placed.length < replicas;
  const reason = `there is room for only ${placed.length} of ${replicas} replicas; add a machine, or use --replicas ${placed.length}`;
  return {
    ...(tooFew ? { fits: false, reason } : verdictOf(nodes, model, options, longest)),
    context_tokens:
      placed.length > 0 ? Math.min(...placed.map(({ contextTokens }) => contextTokens)) : options.contextTokens,
    kv_tokens:
      placed.length > 0 && !model.spec.encoder ? Math.min(...placed.map(({ kvTokens }) => kvTokens)) : undefined,
    replicas: placed.length,
    advice: replicaAdvice(candidates, requirements, placed.length),
    tensor_parallel: groupingView(placed.at(0)?.grouping),
    nodes: [...new Set([...stages.map(({ node }) => node), ...nodes])].map((node) => {
      const stage = stages.find((each) => each.node === node);
      return {
        machine: nodes.indexOf(node) + 1,
        device: node.device,
        replica: stage?.replica ?? null,
        layers: stage?.layers ?? null,
        slice: stage?.slice,
        limit_bytes: node.bytes,
        planned_bytes: stage
          ? plannedBytes(
              withContext(requirements, stage.contextTokens),
              stage.kvTokens,
              node,
              stage.layers,
              stage.slice,
            )
          : 0,
        problem: obstacleTo(model, requirements, node),
      };
    }),
    max_context: longest,
  };
}
