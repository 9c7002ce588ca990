import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { hubSettings } from "../../shared/checkpoint/hub-settings.js";
import { openModel } from "../../shared/checkpoint/open-model.js";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));
/** Whether to run the slow tests too, for which CI has no time. */
export const FULL = import.meta.env.MODE === "full";
export const FAMILIES = ["llama", "qwen2", "qwen3", "gpt2", "mistral", "phi3", "gemma3_text", "qwen3_moe"];
/**
 * Tiny models for what their family's own lacks: multimodal Gemma with values beyond float16; experts saved fused,
 * on every other layer, with unnormalised weights; and Qwen2 with YaRN and a window on its last layers.
 */
export const VARIANTS = ["gemma3", "qwen3_moe_fused", "yarn"];
/** The families with experts of their own kind, latent attention or recurrent layers, and Granite and SmolLM3. */
export const NEWER_FAMILIES = [
  ...[
    "qwen3_5",
    "qwen3_5_moe",
    "gpt_oss",
    "gpt_oss_bf16",
    "gemma4",
    "gemma4_moe",
    "gemma4_e",
    "glm4_moe",
    "minimax_m2",
  ],
  ...["deepseek_v3", "glm4_moe_lite", "mixtral", "granite", "smollm3"],
];
export const SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct";
export const GPT2 = "openai-community/gpt2";
/** Kept between runs, so that the real models are downloaded once. */
export const REAL_CACHE = join(ROOT, ".cache");

export const fixture = (...path) => join(ROOT, "tests/fixtures", ...path);
export const tiny = (family) => fixture("models", family);
export const readJson = (path) => JSON.parse(readFileSync(path, "utf8"));
export const referenceOf = (family) => readJson(join(tiny(family), "reference.json"));

/** transformers' logits for the reference prompt, a row for each position. */
export function logitsOf(family) {
  const all = new Float32Array(new Uint8Array(readFileSync(join(tiny(family), "logits.f32"))).buffer);
  const { prompt } = referenceOf(family);
  const width = all.length / prompt.length;
  return prompt.map((_, row) => all.subarray(row * width, (row + 1) * width));
}

let scratchRoot: string | undefined;

export function scratch() {
  scratchRoot ??= mkdtempSync(join(tmpdir(), "ringlet-test-"));
  return mkdtempSync(join(scratchRoot, "t"));
}

export function removeScratch() {
  if (scratchRoot) rmSync(scratchRoot, { recursive: true, force: true });
}

export function copyOfTiny(family, config = {}) {
  const folder = join(scratch(), family);
  cpSync(tiny(family), folder, { recursive: true });
  writeFileSync(join(folder, "config.json"), JSON.stringify({ ...readJson(join(folder, "config.json")), ...config }));
  return folder;
}

/** The header's entries of a one-file model, by their names in the file. */
export function tensorsIn(folder) {
  const bytes = readFileSync(join(folder, "model.safetensors"));
  const { __metadata__, ...tensors } = JSON.parse(bytes.toString("utf8", 8, 8 + Number(bytes.readBigUInt64LE())));
  return tensors;
}

/** Calls `change` with a tensor's bytes in a one-file model, and saves what it did to them. */
export function editTensor(folder, name, change) {
  const path = join(folder, "model.safetensors");
  const bytes = readFileSync(path);
  const dataStart = 8 + Number(bytes.readBigUInt64LE());
  const [start, end] = tensorsIn(folder)[name].data_offsets;
  change(bytes.subarray(dataStart + start, dataStart + end));
  writeFileSync(path, bytes);
}

export const open = (reference, env = {}, cacheDir = scratch(), log = undefined) =>
  openModel(reference, { cacheDir, log, hub: hubSettings({ HF_HOME: scratch(), ...env }) });

export function maxDifference(a, b) {
  if (a.length !== b.length || a.length === 0) throw new Error(`lengths ${a.length} and ${b.length}`);
  return a.reduce((most, value, index) => Math.max(most, Math.abs(value - b[index])), 0);
}

/** A seeded generator of numbers in [0, 1). */
export function seeded(seed) {
  let state = seed;
  return () => {
    state = (state + 0x6d2b79f5) | 0;
    const a = Math.imul(state ^ (state >>> 15), 1 | state);
    const b = (a + Math.imul(a ^ (a >>> 7), 61 | a)) ^ a;
    return ((b ^ (b >>> 14)) >>> 0) / 2 ** 32;
  };
}

export const GREEDY = {
  temperature: 0,
  topP: 1,
  topK: 0,
  minP: 0,
  frequencyPenalty: 0,
  presencePenalty: 0,
  repetitionPenalty: 1,
  seed: 0,
  biases: [],
  suppressed: [],
  history: [],
  promptTokens: 0,
  extraRows: 0,
  allowed: Buffer.alloc(0),
};
