// The weights of a model under Ringlet's own names, and the checkpoint tensors that each is made from.
import { sum } from "../sum.js";
import type { LayerRange } from "./layers.js";
import { type Experts, expertsIn, type ModelSpec } from "./spec.js";

/** What is fetched, cached and moved between nodes as one piece. A number is a layer. */
export type Unit = "embedding" | "head" | number;

export interface Weight {
  readonly name: string;
  /** A vector stays float32, a matrix is quantised, and a table is looked up by row as the checkpoint stores it. */
  readonly kind: "vector" | "matrix" | "table";
  readonly rows: number;
  /** 1 for a vector. */
  readonly columns: number;
  /** Stacked by rows. */
  readonly sources: readonly Source[];
  /** Whether the sources are stored [columns, rows]. */
  readonly transposed: boolean;
  /**
   * A norm's gain, whose square root is moved from the norm into the columns of the matrix after it when that is
   * quantised. GPT-2's last gain spans 0.004 to 17, which would otherwise cost 6% in perplexity at 8 bits.
   */
  readonly balancedBy?: string;
  /** Rows from here on keep 8 bits under int4, because their rounding costs the most. */
  readonly sensitiveFrom?: number;
  /** Added to every value in the checkpoint. */
  readonly offset?: number;
  /** Set on a matrix that stays in floats under any quantisation. */
  readonly unquantised?: boolean;
  /** Set when the rows are those of every expert in turn. */
  readonly stack?: Stack;
}

export interface Stack {
  readonly experts: Experts;
  /** Whether the two halves of each expert's rows are kept row by row in alternation. */
  readonly interleaved: boolean;
}

export interface Source {
  readonly tensor: string;
  readonly rows: number;
}

export function unitsOf(spec: ModelSpec, { start, end }: LayerRange): Unit[] {
  const units: Unit[] = Array.from({ length: end - start }, (_, index) => start + index);
  if (start === 0) units.unshift("embedding");
  if (end === spec.layers) units.push("head");
  return units;
}

export function weightsOf(spec: ModelSpec, unit: Unit): Weight[] {
  const { names, hidden, vocabulary } = spec;
  if (unit === "embedding") {
    const tables = [weight("tokens", "table", [{ tensor: `${names.embedding}.weight`, rows: vocabulary }], hidden)];
    if (!names.positions) return tables;
    const positions = { tensor: `${names.positions}.weight`, rows: spec.maxPositions };
    return [...tables, weight("positions", "table", [positions], hidden)];
  }
  if (unit === "head") {
    const head = { tensor: `${spec.tiedHead ? names.embedding : "lm_head"}.weight`, rows: vocabulary };
    const weights = [...norm(spec, "norm", names.finalNorm, hidden), weight("lm_head", "matrix", [head], hidden)];
    return weights.map((each) => ({ ...each, sensitiveFrom: 0, balancedBy: `${names.finalNorm}.weight` }));
  }
  return layerWeights(spec, unit);
}

function layerWeights(spec: ModelSpec, layer: number): Weight[] {
  const { names, hidden, headDim, intermediate, bias } = spec;
  const prefix = `${names.layers}.${layer}.`;
  const [queries, keys] = [spec.heads * headDim, spec.kvHeads * headDim];

  function linear(
    name: string,
    modules: readonly string[],
    rows: number[],
    columns: number,
    biased: boolean,
  ): Weight[] {
    const sources = (suffix: string): Source[] =>
      modules.map((module, index) => ({
        tensor: `${prefix}${module}.${suffix}`,
        rows: modules.length === 1 ? sum(rows) : rows[index],
      }));
    const matrix = { ...weight(name, "matrix", sources("weight"), columns), transposed: names.transposed };
    return biased ? [matrix, weight(`${name}.bias`, "vector", sources("bias"), 1)] : [matrix];
  }

  const headNorms = spec.qkNorm ? ["q_norm", "k_norm"] : [];
  const branchNorm = (branch: "attention" | "mlp"): Weight[] =>
    names.branchNorms ? norm(spec, `${branch}_branch_norm`, prefix + names.branchNorms[branch], hidden) : [];
  const dense = (): Weight[] => [
    ...linear("up", names.up, spec.gated ? [intermediate, intermediate] : [intermediate], hidden, bias.mlp),
    ...linear("down", [names.down], [hidden], intermediate, bias.mlp),
  ];
  const experts = expertsIn(spec, layer);
  return [
    ...norm(spec, "attention_norm", prefix + names.attentionNorm, hidden),
    ...linear("qkv", names.qkv, [queries, keys, keys], hidden, bias.qkv).map((each) => ({
      ...each,
      sensitiveFrom: queries,
    })),
    ...headNorms.flatMap((name) => norm(spec, name, `${prefix}self_attn.${name}`, headDim)),
    ...linear("out", [names.out], [hidden], queries, bias.out),
    ...branchNorm("attention"),
    ...norm(spec, "mlp_norm", prefix + names.mlpNorm, hidden),
    ...(experts ? expertWeights(experts, prefix, hidden) : dense()),
    ...branchNorm("mlp"),
  ];
}

function expertWeights(experts: Experts, prefix: string, hidden: number): Weight[] {
  const { count, intermediate, names } = experts;

  function stacked(name: string, modules: string[], rows: number, columns: number): Weight {
    const sources = Array.from({ length: count }, (_, expert) =>
      modules.map((module) => ({ tensor: `${prefix}${names.experts}.${expert}.${module}.weight`, rows })),
    );
    return { ...weight(name, "matrix", sources.flat(), columns), stack: { experts, interleaved: modules.length > 1 } };
  }

  const router = weight("router", "matrix", [{ tensor: `${prefix}${names.router}.weight`, rows: count }], hidden);
  return [
    // It is small, and an error in it picks another expert.
    { ...router, unquantised: true },
    stacked("experts.up", [names.gate, names.up], intermediate, hidden),
    stacked("experts.down", [names.down], hidden, intermediate),
  ];
}

function norm(spec: ModelSpec, name: string, module: string, rows: number): Weight[] {
  const scale = { ...weight(name, "vector", [{ tensor: `${module}.weight`, rows }], 1), offset: spec.norm.gainOffset };
  if (spec.norm.kind === "rms") return [scale];
  return [scale, weight(`${name}.bias`, "vector", [{ tensor: `${module}.bias`, rows }], 1)];
}

function weight(name: string, kind: Weight["kind"], sources: Source[], columns: number): Weight {
  return { name, kind, rows: sum(sources.map((source) => source.rows)), columns, sources, transposed: false };
}

/** The shape that the checkpoint must give `source`. */
export function storedShape(weight: Weight, source: Source): number[] {
  if (weight.kind === "vector") return [source.rows];
  return weight.transposed ? [weight.columns, source.rows] : [source.rows, weight.columns];
}
