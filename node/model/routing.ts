// Which experts a token takes, in the form that their operator wants: it picks the highest logits, and weights those
// experts by the softmax of them.
import type { Experts, ExpertsWeights, SigmoidRouting } from "../../shared/model/parts/experts.js";
import type { Graph, Value } from "./graph.js";
import type { UnitWeights } from "./unit-weights.js";

/** A router's logit that gives its expert no weight. */
const NOT_CHOSEN = -10_000;
/** Keeps a score of zero from having no logarithm. */
const LEAST_SCORE = 1e-20;

/** Each is in the type of the device's products, with a row for each token. */
export interface Routing {
  readonly logits: Value;
  /** What the weights should sum to, where that is not 1. */
  readonly total?: Value;
}

/** Shaped like `all`, with `values` at `indices`, and nothing chosen elsewhere. */
export function onlyAt(g: Graph, all: Value, indices: Value, values: Value): Value {
  const none = g.add(g.mul(all, g.float(0)), g.float(NOT_CHOSEN));
  return g.op("ScatterElements", [none, indices, values], { axis: -1 });
}

function withinBestGroups(g: Graph, { count }: Experts, { groups, keptGroups }: SigmoidRouting, scores: Value): Value {
  if (keptGroups === groups) return scores;
  const grouped = g.reshape(scores, -1, groups, count / groups);
  const ofGroups = g.reshape(g.sum(g.top(grouped, 2)[0]), -1, groups);
  const [best, kept] = g.top(ofGroups, keptGroups);
  const mask = onlyAt(g, ofGroups, kept, g.mul(best, g.float(0)));
  return g.reshape(g.add(grouped, g.reshape(mask, -1, groups, 1)), -1, count);
}

/** `x` is divided by `divisor`. */
export function route(g: Graph, w: UnitWeights, weights: ExpertsWeights, x: Value, divisor: number): Routing {
  const { narrow, widen } = w.kernels;
  const { spec, router, choiceBias } = weights;
  const { count, active, normalised, sigmoid } = spec;
  const product = g.reshape(w.floatProduct(router.matrix, x, divisor), -1, count);
  const logits = router.bias ? g.add(product, w.narrowVector(router.bias, 1)) : product;
  if (!sigmoid || !choiceBias) {
    if (normalised) return { logits };
    // Not every device's kernel can leave the weights unnormalised.
    return { logits, total: narrow(g.sum(g.top(g.op("Softmax", [widen(logits)], { axis: -1 }), active)[0])) };
  }
  const scores = g.op("Sigmoid", [widen(logits)]);
  const [, chosen] = g.top(withinBestGroups(g, spec, sigmoid, g.add(scores, w.vector(choiceBias))), active);
  const own = g.add(g.op("GatherElements", [scores, chosen], { axis: -1 }), g.float(LEAST_SCORE));
  return {
    logits: narrow(onlyAt(g, scores, chosen, g.op("Log", [own]))),
    total: narrow(normalised ? g.float(sigmoid.scale) : g.mul(g.sum(own), g.float(sigmoid.scale))),
  };
}
