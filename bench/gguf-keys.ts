// The header of a GGUF file, from a model's spec.
import { z } from "zod";
import type { OpenModel } from "../shared/checkpoint/open-model.js";
import { parseAs, parseJsonAs } from "../shared/errors.js";
import { attentionsIn, expertsIn } from "../shared/model/parts/block.js";
import type { ModelSpec } from "../shared/model/spec.js";
import { type FieldValue, field } from "./gguf-file.js";

type Keys = Readonly<Record<string, FieldValue>>;

/** By `model_type`. */
const ARCHITECTURES: Readonly<Record<string, string | undefined>> = {
  llama: "llama",
  qwen3: "qwen3",
  qwen3_moe: "qwen3moe",
  qwen3_5_text: "qwen35",
  qwen3_5_moe_text: "qwen35moe",
  gpt_oss: "gpt-oss",
};

export function architectureNameOf({ manifest }: OpenModel): string {
  const name = ARCHITECTURES[String(manifest.config.model_type)];
  if (name) return name;
  throw new Error(`the benchmark writes GGUF only for ${Object.keys(ARCHITECTURES).join(", ")}; name a GGUF file`);
}

function attentionKeys({ blocks }: ModelSpec): Keys {
  const [{ heads, kvHeads, headDim, window, rope }] = attentionsIn(blocks);
  return {
    "attention.head_count": heads,
    "attention.head_count_kv": kvHeads,
    "attention.key_length": headDim,
    "attention.value_length": headDim,
    ...(window && { "attention.sliding_window": window }),
    "rope.dimension_count": 2 * (rope?.frequencies.length ?? 0),
  };
}

const ropeSchema = z
  .object({
    rope_type: z.string().optional(),
    rope_theta: z.number().optional(),
    factor: z.number().default(1),
    original_max_position_embeddings: z.int().default(0),
  })
  .nullish();

/** Any scaling but YaRN is left out, which changes no timing. */
function ropeKeys({ manifest: { config } }: OpenModel): Keys {
  const rope = parseAs(ropeSchema, config.rope_scaling ?? config.rope_parameters, "config.json's rope scaling");
  const base = { "rope.freq_base": { float: rope?.rope_theta ?? Number(config.rope_theta ?? 10_000) } };
  if (rope?.rope_type !== "yarn") return base;
  return {
    ...base,
    "rope.scaling.type": "yarn",
    "rope.scaling.factor": { float: rope.factor },
    "rope.scaling.original_context_length": rope.original_max_position_embeddings,
  };
}

function feedForwardKeys({ blocks: [block] }: ModelSpec): Keys {
  const experts = expertsIn(block);
  if (!experts)
    return block.feedForward.kind === "dense" ? { feed_forward_length: block.feedForward.intermediate } : {};
  return {
    feed_forward_length: experts.intermediate,
    expert_count: experts.count,
    expert_used_count: experts.active,
    expert_feed_forward_length: experts.intermediate,
    ...(experts.shared && { expert_shared_feed_forward_length: experts.shared.intermediate }),
  };
}

function deltaNetKeys({ blocks }: ModelSpec): Keys {
  const [{ mixer }] = blocks;
  if (mixer.kind !== "delta") return {};
  if (!mixer.tiledHeads) throw new Error("the benchmark cannot reorder value heads as GGUF has them; name a GGUF file");
  return {
    "ssm.conv_kernel": mixer.taps,
    "ssm.group_count": mixer.keyHeads,
    "ssm.state_size": mixer.keyDim,
    "ssm.time_step_rank": mixer.valueHeads,
    "ssm.inner_size": mixer.valueHeads * mixer.valueDim,
    full_attention_interval: 1 + blocks.findIndex((block) => block.mixer.kind !== "delta"),
    // llama.cpp needs these, though they matter only for pictures.
    "rope.dimension_sections": { integers: [11, 11, 10, 0] },
  };
}

const tokenizerSchema = z.object({
  model: z.object({
    vocab: z.record(z.string(), z.int()),
    merges: z.array(z.union([z.string(), z.array(z.string())])),
  }),
});

function tokenizerKeys({ spec, texts }: OpenModel): Keys {
  const { vocab, merges } = parseJsonAs(tokenizerSchema, texts["tokenizer.json"] ?? "", "tokenizer.json").model;
  const tokens = Array.from({ length: spec.vocabulary }, (_, id) => `[PAD${id}]`);
  for (const [piece, id] of Object.entries(vocab)) tokens[id] = piece;
  // llama.cpp needs a merge.
  if (merges.length === 0) tokens[tokens.length - 1] = "ab";
  const joined = merges.map((merge) => [merge].flat().join(" "));
  return { model: "gpt2", pre: "gpt-2", tokens, merges: joined.length > 0 ? joined : ["a b"] };
}

export function fieldsOf(model: OpenModel, fileType: number): Buffer[] {
  const { spec } = model;
  const architecture = architectureNameOf(model);
  const under = (prefix: string, keys: Keys): Buffer[] =>
    Object.entries(keys).map(([key, value]) => field(`${prefix}.${key}`, value));
  return [
    ...under("general", { architecture, file_type: fileType }),
    ...under(architecture, {
      context_length: spec.maxPositions,
      embedding_length: spec.hidden,
      block_count: spec.layers,
      "attention.layer_norm_rms_epsilon": { float: spec.output.norm?.epsilon ?? 0 },
      ...attentionKeys(spec),
      ...ropeKeys(model),
      ...feedForwardKeys(spec),
      ...deltaNetKeys(spec),
    }),
    ...under("tokenizer.ggml", tokenizerKeys(model)),
  ];
}
