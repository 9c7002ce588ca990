// Ollama converts some models in ways of its own. Each file here rewrites one's header as llama.cpp's converter would have it.
import type { Header } from "../model.js";
import type { Conversion } from "./conversion.js";
import { gemma3 } from "./gemma3.js";
import { gemma4 } from "./gemma4.js";
import { glm4MoeLite } from "./glm4-moe-lite.js";
import { gptOss } from "./gpt-oss.js";
import { qwen35 } from "./qwen3-5.js";

/** By `general.architecture`. Where llama.cpp uses the same name, its files give undefined. */
const REWRITES = new Map<string, (header: Header, name: string) => Conversion | undefined>([
  ["gemma3", gemma3],
  ["gemma4", gemma4],
  ["glm4moelite", glm4MoeLite],
  ["gptoss", gptOss],
  ["qwen35", qwen35],
  ["qwen35moe", qwen35],
]);

/** Undefined for a header that needs no rewriting. */
export function ollamaConversionOf(header: Header): Conversion | undefined {
  const name = String(header.metadata["general.architecture"]);
  return REWRITES.get(name)?.(header, name);
}
