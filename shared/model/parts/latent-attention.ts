import type { Linear, Weight, WeightList } from "../weight-list.js";
import type { Attending } from "./attention.js";
import { declareNorm, type Norm, type NormWeights } from "./norm.js";

/**
 * Multi-head latent attention. The expansion of the latent into keys and values is folded into the queries and the
 * output. That leaves one KV head, a rotated key followed by the latent, whose keys are its values too.
 */
export interface LatentAttention extends Attending {
  readonly kind: "latent";
  readonly latentDim: number;
  /** The parts of an expanded head: the key's, less what is rotated, and the value's. */
  readonly keyDim: number;
  readonly valueDim: number;
  /** Set when the queries pass through a narrow, normed vector too. `queryModule` then expands it. */
  readonly queryLatent?: { readonly dim: number; readonly module: string; readonly norm: Norm };
  readonly queryModule: string;
  readonly latentModule: string;
  readonly latentNorm: Norm;
  /** One module, or each head's key and value in turn. */
  readonly expansionModules: readonly string[];
  readonly outModule: string;
}

export interface LatentAttentionWeights {
  readonly kind: "latent";
  readonly spec: LatentAttention;
  /** The queries or their latent, then the KV's latent, then the rotated key. */
  readonly input: Linear;
  readonly queries?: { readonly norm: NormWeights; readonly expansion: Linear };
  readonly latentNorm: NormWeights;
  readonly expansion: Weight;
  readonly out: Linear;
}

export function declareLatentAttention(
  list: WeightList,
  spec: LatentAttention,
  hidden: number,
): LatentAttentionWeights {
  const { kind, heads, headDim, latentDim, keyDim, valueDim, queryLatent, queryModule } = spec;
  const queryRows = heads * (keyDim + headDim - latentDim);
  const modules = [queryLatent?.module ?? queryModule, spec.latentModule];
  const rows = [queryLatent?.dim ?? queryRows, headDim];
  const expanded = Array.from({ length: heads }, () => [keyDim, valueDim]).flat();
  const expansion = { modules: spec.expansionModules, rows: expanded, columns: latentDim, biased: false };
  return {
    kind,
    spec,
    input: list.linear("latents", { modules, rows, columns: hidden, biased: false }, { sensitiveFrom: rows[0] }),
    queries: queryLatent && {
      norm: declareNorm(list, "q_norm", queryLatent.norm, queryLatent.dim),
      expansion: list.plain("queries", queryModule, queryRows, queryLatent.dim),
    },
    latentNorm: declareNorm(list, "latent_norm", spec.latentNorm, latentDim),
    // No quantised kernel multiplies each head by a matrix of its own.
    expansion: list.linear("expansion", expansion, { unquantised: true }).matrix,
    out: list.plain("out", spec.outModule, hidden, heads * valueDim),
  };
}
