import { z } from "zod";
import { readKeys } from "../keys.js";
import type { Header } from "../model.js";
import { type Conversion, hasTower, renamed, without, withoutTowers } from "./conversion.js";

/** The layers that predict further tokens, which are not run. */
const EXTRA_LAYER = /^mtp\./;
const DECAY_BIAS = /\.ssm_dt$/;

export function qwen35(header: Header, name: string): Conversion | undefined {
  const hasUnusedTower = hasTower(header);
  const hasOwnNames = [...header.tensors.keys()].some((tensor) => EXTRA_LAYER.test(tensor) || DECAY_BIAS.test(tensor));
  if (!hasUnusedTower && !hasOwnNames && !(`${name}.ssm.v_head_reordered` in header.metadata)) return undefined;
  const k = readKeys(header.metadata, name, {
    "attention.head_count_kv": z.union([z.int(), z.array(z.int()).max(1024)]),
    "ssm.v_head_reordered": z.literal(true, "value heads that are not reordered are not supported").optional(),
    norm_top_k_prob: z.literal(true, "experts' weights that are not normalised are not supported").optional(),
  });
  const kvHeads = k["attention.head_count_kv"];
  // A list has 0 for each recurrent layer.
  const byLayer = Array.isArray(kvHeads) && {
    [`${name}.attention.head_count_kv`]: kvHeads.filter((heads) => heads !== 0),
    [`${name}.attention.recurrent_layers`]: kvHeads.map((heads) => heads === 0),
  };
  const tensors = renamed(without(withoutTowers(header.tensors), EXTRA_LAYER), [[DECAY_BIAS, ".ssm_dt.bias"]]);
  return { model: { metadata: { ...header.metadata, ...byLayer }, tensors }, hasUnusedTower };
}
