// sentence-transformers' description of an embedding model: what follows the transformer, and what goes before a text.
import { z } from "zod";
import { invalid, parseAs } from "../errors.js";
import { quote } from "../format.js";
import { type Companions, readCompanion } from "./companions.js";
import type { Activation } from "./parts/dense.js";
import { POOLING_MODES, type PoolingMode, type Projection, type Readout, readoutWidth } from "./parts/readout.js";
import type { ModelSpec } from "./spec.js";

export const MODULES_FILE = "modules.json";
export const SENTENCE_FILES = ["sentence_bert_config.json", "config_sentence_transformers.json"] as const;

export const TOKENIZER_CONFIG = "tokenizer_config.json";

const modulesSchema = z
  .array(z.object({ path: z.string().regex(/^(\w[\w.-]*)?$/, "not a plain folder name"), type: z.string() }))
  .max(16);

export interface SentenceModule {
  /** The last word of its class's name, since the packages have moved. */
  readonly type: string;
  readonly folder: string;
}

const POOLING_FLAGS: Record<PoolingMode, string> = {
  cls: "pooling_mode_cls_token",
  max: "pooling_mode_max_tokens",
  mean: "pooling_mode_mean_tokens",
  mean_sqrt_len_tokens: "pooling_mode_mean_sqrt_len_tokens",
  weightedmean: "pooling_mode_weightedmean_tokens",
  lasttoken: "pooling_mode_lasttoken",
};
const ACTIVATIONS = new Map<string, Activation | undefined>([
  ["Identity", undefined],
  ["Tanh", "tanh"],
  ["ReLU", "relu"],
  ["GELU", "gelu"],
  ["SiLU", "silu"],
]);

function lastWord(name: string): string {
  return name.slice(name.lastIndexOf(".") + 1);
}

export function sentenceModulesIn(companions: Companions): SentenceModule[] {
  const modules = parseAs(modulesSchema, companions[MODULES_FILE] ?? [], MODULES_FILE);
  return modules.map(({ path, type }) => ({ type: lastWord(type), folder: path }));
}

/** A cross-encoder may list modules too, but does not pool. */
export function poolsSentences(companions: Companions): boolean {
  return sentenceModulesIn(companions).some(({ type }) => type === "Pooling");
}

export function configFileOf({ folder }: SentenceModule): string {
  return `${folder}/config.json`;
}

function configOf(companions: Companions, module: SentenceModule): Record<string, unknown> {
  const file = configFileOf(module);
  if (!companions[file]) throw invalid(`${file}, which ${MODULES_FILE} calls for, is missing`);
  return parseAs(z.looseObject({}), companions[file], file);
}

function poolingOf(companions: Companions, module: SentenceModule): { modes: PoolingMode[]; poolsPrompt: boolean } {
  const config = configOf(companions, module);
  const mode = z.enum(POOLING_MODES);
  const { pooling_mode, include_prompt } = readCompanion(companions, configFileOf(module), {
    pooling_mode: z.union([mode, z.array(mode).max(POOLING_MODES.length)]).nullish(),
    include_prompt: z.boolean().default(true),
  });
  const modes = pooling_mode ? [pooling_mode].flat() : POOLING_MODES.filter((each) => config[POOLING_FLAGS[each]]);
  if (modes.length === 0) throw invalid(`${configFileOf(module)} names no way to pool`);
  return { modes, poolsPrompt: include_prompt };
}

function projectionOf(companions: Companions, module: SentenceModule): Projection {
  const file = configFileOf(module);
  const schema = z.object({
    out_features: z.int().min(1).max(65_536),
    bias: z.boolean().default(true),
    activation_function: z.string().default("Tanh").transform(lastWord),
  });
  const { out_features, bias, activation_function } = parseAs(schema, configOf(companions, module), file);
  if (!ACTIVATIONS.has(activation_function)) {
    throw invalid(`${file} has the activation ${quote(activation_function)}, which is not supported`);
  }
  const activation = ACTIVATIONS.get(activation_function);
  return { module: `${module.folder}.linear`, rows: out_features, bias, activation };
}

function checkOrder(modules: readonly SentenceModule[]): void {
  const types = modules.map(({ type }) => type).join(", ");
  if (modules.length === 0 || /^Transformer, Pooling(, Dense)*(, Normalize)?$/.test(types)) return;
  throw invalid(`${MODULES_FILE} lists ${quote(types)}; only Transformer, Pooling, Dense and Normalize are supported`);
}

/** `body` as an embedding model. With no list of modules it takes the mean, as sentence-transformers does. */
export function asEmbedder(body: Omit<ModelSpec, "output">, norm: Readout["norm"], companions: Companions): ModelSpec {
  const modules = poolsSentences(companions) ? sentenceModulesIn(companions) : [];
  checkOrder(modules);
  const pooling = modules.find(({ type }) => type === "Pooling");
  const { modes, poolsPrompt } = pooling
    ? poolingOf(companions, pooling)
    : { modes: ["mean"] as const, poolsPrompt: true };
  if (!body.encoder && modes.join() !== "lasttoken") {
    throw invalid(`it pools a decoder by ${modes.join(" and ")}, and only lasttoken is supported`);
  }
  const projections = modules.filter(({ type }) => type === "Dense").map((each) => projectionOf(companions, each));
  // A decoder is asked for its last token's row alone.
  const gathering = body.encoder ? ({ kind: "pool", modes } as const) : ({ kind: "each" } as const);
  const output: Readout = { kind: "readout", norm, gathering, projections };
  const { do_lower_case } = readCompanion(companions, SENTENCE_FILES[0], {
    do_lower_case: z.boolean().default(false),
  });
  const { prompts, default_prompt_name, truncate_dim } = readCompanion(companions, SENTENCE_FILES[1], {
    prompts: z.record(z.string(), z.string()).nullish(),
    default_prompt_name: z.string().nullish(),
    truncate_dim: z.int().min(1).nullish(),
  });
  return {
    ...body,
    output,
    purpose: {
      task: "embedding",
      dimensions: readoutWidth(output, body.hidden),
      defaultDimensions: truncate_dim ?? undefined,
      normalised: modules.some(({ type }) => type === "Normalize"),
      prompts: prompts ?? {},
      defaultPrompt: default_prompt_name ?? undefined,
      poolsPrompt,
      lowerCase: do_lower_case,
    },
  };
}

/** The longest input that a model is meant for. Since version 6, sentence-transformers leaves it to the tokenizer. */
export function withStatedLength(spec: ModelSpec, companions: Companions): ModelSpec {
  const length = z.number().min(2).nullish();
  const { max_seq_length } = readCompanion(companions, SENTENCE_FILES[0], { max_seq_length: length });
  const { model_max_length } = readCompanion(companions, TOKENIZER_CONFIG, { model_max_length: length });
  const stated = Math.floor(max_seq_length ?? model_max_length ?? Infinity);
  return { ...spec, maxPositions: Math.min(spec.maxPositions, stated) };
}
