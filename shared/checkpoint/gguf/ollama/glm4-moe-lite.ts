import type { Header } from "../model.js";
import { type Conversion, withPrefix } from "./conversion.js";

/** GLM-4.7-Flash, which llama.cpp counts as `deepseek2`. */
export function glm4MoeLite({ metadata: stated, tensors }: Header, name: string): Conversion {
  // Ollama's first converter leaves `attn_kv_b` whole, and such a file must have no `_mla` keys.
  const isSplit = tensors.has("blk.0.attn_k_b.weight");
  const metadata = {
    ...withPrefix(stated, name, "deepseek2"),
    "general.architecture": "deepseek2",
    // Ollama has a head's sizes under the plain keys and the latent's under `_mla`. llama.cpp has the reverse.
    "deepseek2.attention.key_length_mla": isSplit ? stated[`${name}.attention.key_length`] : undefined,
    "deepseek2.attention.value_length_mla": isSplit ? stated[`${name}.attention.value_length`] : undefined,
    "tokenizer.ggml.pre": "glm4",
  };
  return { model: { metadata, tensors } };
}
