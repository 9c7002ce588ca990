import type { Header } from "../model.js";
import { type Conversion, hasTower, type Renames, renamed, withoutTowers } from "./conversion.js";

const NAMES: Renames = [[".ffn_gate_inp.per_expert_scale", ".ffn_down_exps.scale"]];

export function gemma4(header: Header): Conversion | undefined {
  const hasUnusedTower = hasTower(header);
  if (!hasUnusedTower && header.metadata["tokenizer.ggml.model"] !== "llama") return undefined;
  // Its files say "llama", but their scores are only the tokens' ids. The merges are there too.
  const metadata = { ...header.metadata, "tokenizer.ggml.model": "gemma4" };
  return { model: { metadata, tensors: renamed(withoutTowers(header.tensors), NAMES) }, hasUnusedTower };
}
