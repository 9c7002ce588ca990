// From an mmproj file's header to the config of the model that sees with it.
import { z } from "zod";
import { invalid } from "../../errors.js";
import { quote } from "../../format.js";
import type { Companions } from "../../model/companions.js";
import { layerCount, size } from "../../model/families/fields.js";
import { PICTURE_FILES } from "../../model/preparation.js";
import type { GgufHeader, Metadata } from "./header.js";
import { positiveFloat, readKeys } from "./keys.js";
import type { Config } from "./model.js";

export interface SeeingModel {
  readonly config: Config;
  readonly companions: Companions;
  /** The file's names for the matrices after the tower. */
  readonly projections: readonly string[];
  /** The tokens that stand for a picture, or frame one. */
  readonly markers: readonly number[];
}

const SPECIAL_TYPE = 3;

const channels = z.array(z.number()).length(3);
const visionSchema = z.object({
  image_size: size,
  patch_size: size,
  embedding_length: size,
  block_count: layerCount,
  "attention.head_count": size,
  "attention.layer_norm_epsilon": positiveFloat,
  "projector.scale_factor": size.optional(),
  preproc_image_size: size.optional(),
  image_mean: channels,
  image_std: channels,
});

interface Given {
  readonly text: Config;
  /** The text model's. */
  readonly metadata: Metadata;
  readonly vision: Config;
  readonly keys: z.infer<typeof visionSchema>;
  readonly projector: Pick<GgufHeader, "metadata" | "tensors">;
  /** The first of these tokens that the model has. */
  idOf(...tokens: string[]): number;
}

type Projector = (given: Given) => Omit<SeeingModel, "companions" | "markers"> & { readonly processor?: Config };

const gemma3: Projector = ({ text, vision, keys, idOf }) => ({
  config: {
    model_type: "gemma3",
    text_config: text,
    vision_config: vision,
    mm_tokens_per_image: Math.floor(keys.image_size / keys.patch_size / (keys["projector.scale_factor"] ?? 4)) ** 2,
    boi_token_index: idOf("<start_of_image>"),
    eoi_token_index: idOf("<end_of_image>"),
    // Some files end before this token. A placeholder's embedding is never read, so any unused one serves.
    image_token_index: idOf("<image_soft_token>", "<pad>"),
  },
  projections: ["mm.input_projection"],
});

const idefics3: Projector = ({ text, vision, keys, idOf }) => ({
  config: {
    model_type: "idefics3",
    text_config: text,
    vision_config: vision,
    scale_factor: keys["projector.scale_factor"],
    image_token_id: idOf("<image>"),
  },
  processor: { size: { longest_edge: keys.preproc_image_size } },
  projections: ["mm.model.fc"],
});

const llava: Projector = ({ text, vision, keys, projector: { metadata, tensors }, idOf }) => {
  if (tensors.has("model.image_newline")) throw invalid("LLaVA 1.6's tiles are not supported");
  const activation = metadata["clip.use_gelu"] === true ? "gelu" : "quick_gelu";
  return {
    config: {
      model_type: "llava",
      text_config: text,
      vision_config: { ...vision, hidden_act: activation },
      // The converter has dropped the layers that are not used.
      vision_feature_layer: -1,
      image_token_index: idOf("<image>", "<unk>"),
    },
    processor: { size: { shortest_edge: keys.image_size } },
    projections: ["mm.0", "mm.2"],
  };
};

/** The file leaves out how small a picture may be. Qwen3.5's processor enlarges one to this. */
const QWEN_LEAST_TOKENS = 64;

const qwen35: Projector = ({ text, metadata, vision, keys, projector, idOf }) => {
  const { spatial_merge_size } = readKeys(projector.metadata, "clip.vision", {
    spatial_merge_size: size.default(2),
    is_deepstack_layers: z.array(z.literal(false, "a tower with several outputs is not supported")).optional(),
  });
  const { dimension_sections } = readKeys(metadata, `${metadata["general.architecture"]}.rope`, {
    dimension_sections: z.array(z.int()).min(3).max(4),
  });
  const rope_scaling = Object.assign({ mrope_section: dimension_sections.slice(0, 3) }, text.rope_scaling);
  return {
    config: {
      model_type: text.model_type,
      text_config: { ...text, rope_scaling },
      vision_config: {
        ...vision,
        depth: keys.block_count,
        num_heads: keys["attention.head_count"],
        num_position_embeddings: (keys.image_size / keys.patch_size) ** 2,
        spatial_merge_size,
      },
      image_token_id: idOf("<|image_pad|>"),
    },
    processor: { size: { shortest_edge: QWEN_LEAST_TOKENS * (spatial_merge_size * keys.patch_size) ** 2 } },
    projections: ["mm.0", "mm.2"],
  };
};

/** By `clip.projector_type`, with the text models that each goes with. */
const PROJECTORS: ReadonlyMap<string, readonly [Projector, ...string[]]> = new Map([
  ["gemma3", [gemma3, "gemma3_text"]],
  ["idefics3", [idefics3, "llama"]],
  ["qwen3vl_merger", [qwen35, "qwen3_5_text", "qwen3_5_moe_text"]],
  ["mlp", [llava, "llama", "qwen2", "qwen3"]],
]);

/** `metadata` is the text model's. Throws if the projector is of another kind, or for another model. */
export function seeingModelOf(text: Config, metadata: Metadata, projector: Given["projector"]): SeeingModel {
  const k = readKeys(projector.metadata, "clip", {
    projector_type: z.string().optional(),
    // A file that has a tower for sound too, as Gemma 4's does, names each apart.
    "vision.projector_type": z.string().optional(),
  });
  const type = k.projector_type ?? k["vision.projector_type"] ?? "mlp";
  const known = PROJECTORS.get(type);
  if (!known)
    throw invalid(`its type ${quote(type)} is not supported; these are: ${[...PROJECTORS.keys()].join(", ")}`);
  const [describe, ...families] = known;
  if (!families.some((family) => family === text.model_type)) throw invalid("it is for another kind of model");

  const keys = readKeys(projector.metadata, "clip.vision", visionSchema.shape);
  const mlp = projector.tensors.get("v.blk.0.ffn_up.weight")?.shape ?? [];
  const vision = {
    image_size: keys.image_size,
    patch_size: keys.patch_size,
    hidden_size: keys.embedding_length,
    intermediate_size: mlp.find((width) => width !== keys.embedding_length) ?? keys.embedding_length,
    num_hidden_layers: keys.block_count,
    num_attention_heads: keys["attention.head_count"],
    layer_norm_eps: keys["attention.layer_norm_epsilon"],
  };
  const tokens = metadata["tokenizer.ggml.tokens"];
  const markers: number[] = [];
  function idOf(...wanted: string[]): number {
    const ids = wanted.map((token) => (Array.isArray(tokens) ? tokens.indexOf(token) : -1));
    const id = ids.find((id) => id >= 0 && id < Number(text.vocab_size));
    if (id === undefined) throw invalid(`the model has no token ${wanted[0]}`);
    markers.push(id);
    return id;
  }
  const { config, processor, projections } = describe({ text, metadata, vision, keys, projector, idOf });
  return {
    config: { ...config, tie_word_embeddings: text.tie_word_embeddings },
    companions: { [PICTURE_FILES[0]]: { image_mean: keys.image_mean, image_std: keys.image_std, ...processor } },
    projections,
    markers,
  };
}

/** Some files have a picture's markers as ordinary tokens, which a prompt would spell out in pieces. */
export function withSpecialMarkers(metadata: Metadata, markers: readonly number[]): Metadata {
  const types = metadata["tokenizer.ggml.token_type"];
  if (!Array.isArray(types)) return metadata;
  return {
    ...metadata,
    "tokenizer.ggml.token_type": types.map((type, id) => (markers.includes(id) ? SPECIAL_TYPE : type)),
  };
}
