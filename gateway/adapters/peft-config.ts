// What adapter_config.json says of the maths. Any option that would change it, and is not supported, is refused.
import { runInNewContext } from "node:vm";
import { z } from "zod";
import { CONFIG_FILE } from "../../shared/adapters/peft-files.js";
import { invalid, messageOf, parsePythonJsonAs } from "../../shared/errors.js";
import { quote } from "../../shared/format.js";
import { isObject } from "../../shared/is-object.js";

const PATTERNS_TIMEOUT_MS = 1000;

const configSchema = z.looseObject({
  peft_type: z.string().nullish(),
  base_model_name_or_path: z.string().nullish(),
  /** Only in a gateway's own copy of an adapter that it trained. */
  ringlet_trained_on: z.string().nullish(),
  r: z.int().min(1).default(8),
  lora_alpha: z.number().default(8),
  use_rslora: z.boolean().nullish(),
  rank_pattern: z.record(z.string(), z.int().min(1)).nullish(),
  alpha_pattern: z.record(z.string(), z.number()).nullish(),
  target_modules: z.union([z.string(), z.array(z.string())]).nullish(),
  init_lora_weights: z.union([z.boolean(), z.string()]).nullish(),
});
export type PeftConfig = z.infer<typeof configSchema>;

const UNSUPPORTED = [
  "bias",
  "lora_bias",
  "modules_to_save",
  "target_parameters",
  "trainable_token_indices",
  "layer_replication",
  "alora_invocation_tokens",
];
/** PEFT names each variant of LoRA so, `use_dora` among them, and keeps adding more. */
const VARIANT = /^use_|_config$/;
/** `use_rslora` is supported. The others matter only in training, or go with `init_lora_weights`, which is checked. */
const HARMLESS = /^(use_rslora|(eva|megatron|velora|loftq|corda|astra|lora_ga)_config)$/;
/** Any other value of `init_lora_weights` also changes the base's weights. */
const PLAIN_STARTS = ["gaussian", "eva", "orthogonal"];

function isOn(value: unknown): boolean {
  if (Array.isArray(value) || isObject(value)) return Object.keys(value).length > 0;
  return Boolean(value) && value !== "none";
}

export function readPeftConfig(text: string): PeftConfig {
  const config = parsePythonJsonAs(configSchema, text, CONFIG_FILE);
  const { peft_type, init_lora_weights: start } = config;
  if (!peft_type) throw invalid(`${CONFIG_FILE} has no peft_type; only adapters that PEFT saved are supported`);
  if (peft_type !== "LORA") throw invalid(`its peft_type is ${quote(peft_type)}, and only LORA is supported`);
  for (const [key, value] of Object.entries(config)) {
    const isUnsupported = UNSUPPORTED.includes(key) || (VARIANT.test(key) && !HARMLESS.test(key));
    if (isUnsupported && isOn(value)) {
      throw invalid(`${quote(key)} is ${quote(value)}, which is not supported; merge the adapter into its base`);
    }
  }
  if (typeof start === "string" && !PLAIN_STARTS.includes(start)) {
    throw invalid(`"init_lora_weights" is ${quote(start)}, which changes the base too; save it as plain LoRA`);
  }
  return config;
}

/** For each module, the value of the first key that its name ends with. A key is a regular expression, and may be slow. */
function overrides(pattern: PeftConfig["alpha_pattern"], modules: readonly string[]): (number | undefined)[] {
  try {
    const rules = Object.entries(pattern ?? {}).map(
      ([key, value]) => [new RegExp(`^(.*\\.)?(${key})$`), value] as const,
    );
    const match = (): unknown => modules.map((module) => rules.find(([rule]) => rule.test(module))?.[1]);
    return runInNewContext("match()", { match }, { timeout: PATTERNS_TIMEOUT_MS });
  } catch (error) {
    throw invalid(`${CONFIG_FILE} has a pattern that cannot be matched: ${messageOf(error)}`);
  }
}

/** Each module's rank, and what its B·A is multiplied by. `modules` are named as PEFT names them. */
export function scalingsOf(config: PeftConfig, modules: readonly string[]): { rank: number; scale: number }[] {
  const alphas = overrides(config.alpha_pattern, modules);
  return overrides(config.rank_pattern, modules).map((rank = config.r, index) => ({
    rank,
    scale: (alphas[index] ?? config.lora_alpha) / (config.use_rslora ? Math.sqrt(rank) : rank),
  }));
}

/** Whether PEFT would have adapted every layer's module of this name. */
export function targetsEveryLayer(config: PeftConfig, module: string): boolean {
  const { target_modules: targets, layers_to_transform, exclude_modules } = config;
  if (!Array.isArray(targets) || (layers_to_transform ?? null) !== null || isOn(exclude_modules)) return false;
  return targets.some((target) => !/\d\./.test(target) && module.endsWith(`.${target}`));
}
