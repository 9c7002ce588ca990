// Replicas on nodes that hold nothing else: what `ringlet plan` predicts, and what `ringlet status` suggests.
import { longestFit } from "../ring/context.js";
import { fitInGroups } from "../ring/grouped-fit.js";
import { type Candidate, canFit, type Fit } from "../ring/placement.js";
import type { Requirements } from "../ring/requirements.js";
import { allocate, type Replicas, SPARE_SHARE, type Wanted } from "./allocate.js";
import { holdingOf, Ledger } from "./ledger.js";

export function placeReplicas<Node extends Candidate>(
  nodes: readonly Node[],
  requirements: Requirements,
  replicas: Replicas,
): Fit<Node>[] {
  const within = (team: readonly Node[], ledger: Ledger): (Candidate & { readonly given: Node })[] =>
    team.map((given) => ({ ...given, given, memory: ledger.left(given.memory) }));
  const wanted: Wanted<Node, Fit<Node>> = {
    replicas,
    spareShare: SPARE_SHARE,
    fits: (team, ledger) => canFit(within(team, ledger), requirements),
    place(team, ledger, spareShare) {
      const fit = fitInGroups(within(team, ledger), requirements, (each) => longestFit(each, requirements, spareShare));
      return fit && { ...fit, stages: fit.stages.map((stage) => ({ ...stage, node: stage.node.given })) };
    },
    holdingsOf: (fit) => fit.stages.map((stage) => holdingOf(requirements, fit, stage)),
  };
  return allocate(nodes, wanted, { teams: [], fixed: 0 }, Ledger.of(nodes.flatMap(({ memory }) => memory)));
}

/** Replicas send nothing to each other and never wait on a slower stage, but one prompt cannot use two of them. */
export function replicaAdvice(
  nodes: readonly Candidate[],
  requirements: Requirements,
  placedReplicas: number,
): string | undefined {
  if (nodes.length <= placedReplicas) return undefined;
  const most = placeReplicas(nodes, { ...requirements, longer: undefined, slicing: undefined }, "auto").length;
  if (most <= placedReplicas) return undefined;
  return `${most} replicas fit on these nodes (--replicas ${most}): faster for many streams at once, slower for one long prompt`;
}
