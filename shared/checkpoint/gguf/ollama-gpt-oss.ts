// Ollama has names of its own for gpt-oss. This rewrites such a header as llama.cpp's converter would have it.
import type { TensorLocation } from "../location.js";
import type { Header } from "./model.js";

const NAMES: ReadonlyArray<readonly [string | RegExp, string]> = [
  [".attn_out.", ".attn_output."],
  [/\.attn_sinks$/, ".attn_sinks.weight"],
  [".ffn_norm.", ".post_attention_norm."],
];

/** Any other header is returned as it is. */
export function withoutOllamaNames(header: Header): Header {
  if (header.metadata["general.architecture"] !== "gptoss") return header;
  const keys = Object.entries(header.metadata).map(([key, value]) => [key.replace(/^gptoss\./, "gpt-oss."), value]);
  const tensors = [...header.tensors].map(([name, location]): [string, TensorLocation] => [
    NAMES.reduce((renamed, [from, to]) => renamed.replace(from, to), name),
    location,
  ]);
  const metadata = {
    "gpt-oss.rope.scaling.type": "yarn",
    ...Object.fromEntries(keys),
    "general.architecture": "gpt-oss",
    // Its files say "default", which is wrong.
    "tokenizer.ggml.pre": "gpt-4o",
  };
  return { metadata, tensors: new Map(tensors) };
}
