import type { Header } from "../model.js";
import { type Conversion, type Renames, renamed, withPrefix } from "./conversion.js";

const NAMES: Renames = [
  [".attn_out.", ".attn_output."],
  [/\.attn_sinks$/, ".attn_sinks.weight"],
  [".ffn_norm.", ".post_attention_norm."],
];

export function gptOss(header: Header, name: string): Conversion {
  const metadata = {
    "gpt-oss.rope.scaling.type": "yarn",
    ...withPrefix(header.metadata, name, "gpt-oss"),
    "general.architecture": "gpt-oss",
    // Its files say "default", which is wrong.
    "tokenizer.ggml.pre": "gpt-4o",
  };
  return { model: { metadata, tensors: renamed(header.tensors, NAMES) } };
}
