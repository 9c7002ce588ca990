// Ollama converts Gemma 3 in a way of its own. This rewrites such a header as llama.cpp's converter would have it.
import type { TensorLocation } from "../location.js";
import type { Header } from "./model.js";

const TOWER_NAMES: ReadonlyArray<readonly [string | RegExp, string]> = [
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
  const own = Object.entries(metadata).map(([key, value]) => [key.replace(/^gemma3\.vision\./, "clip.vision."), value]);
  const renamed = [...tensors].map(([name, location]): [string, TensorLocation] => [
    TOWER_NAMES.reduce((renamed, [from, to]) => renamed.replace(from, to), name),
    location,
  ]);
  const halves = [0.5, 0.5, 0.5];
  const unstated = {
    "clip.projector_type": "gemma3",
    "clip.vision.image_mean": halves,
    "clip.vision.image_std": halves,
  };
  return { metadata: { ...unstated, ...Object.fromEntries(own) }, tensors: new Map(renamed) };
}

/** Any other header is returned as it is. */
export function withoutOllamaChanges(header: Header): { readonly model: Header; readonly projector?: Header } {
  const { metadata, tensors } = header;
  const sees = "gemma3.vision.block_count" in metadata;
  if (!sees && !("gemma3.rope.local.freq_base" in metadata)) return { model: header };
  const unstated = {
    "gemma3.attention.layer_norm_rms_epsilon": 1e-6,
    "gemma3.rope.freq_base": metadata["gemma3.rope.global.freq_base"],
    "gemma3.rope.freq_base_swa": metadata["gemma3.rope.local.freq_base"],
    // Every size that sees has its global layers stretched.
    "gemma3.rope.scaling.factor": sees ? 8 : undefined,
    "tokenizer.ggml.add_space_prefix": false,
    "tokenizer.chat_template": TEMPLATE,
  };
  const text = new Map([...tensors].filter(([name]) => !/^(v|mm)\./.test(name)));
  // Gemma 3 has no softcapping, though Ollama's first files state one.
  const model = { metadata: { ...unstated, ...metadata, "gemma3.final_logit_softcapping": 0 }, tensors: text };
  return { model, projector: sees ? projectorIn(header) : undefined };
}
