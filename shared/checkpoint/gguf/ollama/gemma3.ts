import type { Header } from "../model.js";
import { type Conversion, type Renames, renamed, withoutTowers, withPrefix } from "./conversion.js";

const TOWER_NAMES: Renames = [
  [/_embedding\./, "_embd."],
  ["post_layernorm", "post_ln"],
  ["layer_norm", "ln"],
  ["attn_output", "attn_out"],
  ["mlp.fc1", "ffn_up"],
  ["mlp.fc2", "ffn_down"],
  ["mm.mm_", "mm."],
];

/** Ollama keeps a template of its own kind outside the file. A system message opens the first turn. */
const TEMPLATE = `{{ bos_token }}
{%- set lead = messages[0].content + '\\n\\n' if messages[0].role == 'system' else '' %}
{%- for message in (messages[1:] if lead else messages) %}
{{- '<start_of_turn>' + ('model' if message.role == 'assistant' else 'user') + '\\n' + (lead if loop.first else '') }}
{{- (message.content | trim) + '<end_of_turn>\\n' }}
{%- endfor %}
{{- '<start_of_turn>model\\n' if add_generation_prompt else '' }}`;

function projectorIn({ metadata, tensors }: Header): Header {
  const halves = [0.5, 0.5, 0.5];
  const unstated = {
    "clip.projector_type": "gemma3",
    "clip.vision.image_mean": halves,
    "clip.vision.image_std": halves,
  };
  return {
    metadata: { ...unstated, ...withPrefix(metadata, "gemma3.vision", "clip.vision") },
    tensors: renamed(tensors, TOWER_NAMES),
  };
}

export function gemma3(header: Header): Conversion | undefined {
  const { metadata, tensors } = header;
  const sees = "gemma3.vision.block_count" in metadata;
  if (!sees && !("gemma3.rope.local.freq_base" in metadata)) return undefined;
  const unstated = {
    "gemma3.attention.layer_norm_rms_epsilon": 1e-6,
    "gemma3.rope.freq_base": metadata["gemma3.rope.global.freq_base"],
    "gemma3.rope.freq_base_swa": metadata["gemma3.rope.local.freq_base"],
    // Every size that sees has its global layers stretched.
    "gemma3.rope.scaling.factor": sees ? 8 : undefined,
    "tokenizer.ggml.add_space_prefix": false,
    "tokenizer.chat_template": TEMPLATE,
  };
  const text = withoutTowers(tensors);
  // Gemma 3 has no softcapping, though Ollama's first files state one.
  const model = { metadata: { ...unstated, ...metadata, "gemma3.final_logit_softcapping": 0 }, tensors: text };
  return { model, projector: sees ? projectorIn(header) : undefined };
}
