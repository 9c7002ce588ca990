// What a user may say about a model. Flags, the config file, load requests and the state file all use this schema.
import { z } from "zod";
import { RingletError } from "../../shared/errors.js";
import type { ContextLabels } from "../../shared/model/context.js";
import { KV_CHOICES, QUANTS, type Quant } from "../../shared/model/layout.js";
import { MAX_REPLICAS } from "../cluster/allocate.js";
import { MAX_STOP_CHARACTERS, MAX_STOPS } from "../text/stop-words.js";

export const MAX_MODELS = 64;
const MAX_ALIASES = 64;
const MAX_NAME_CHARACTERS = 256;
const MAX_REFERENCE_CHARACTERS = 4096;
export const MAX_TOKENS = 2 ** 24;

function line(maxCharacters: number): z.ZodString {
  return z
    .string()
    .max(maxCharacters)
    .regex(/\S/, "must not be empty")
    .regex(/^\P{Cc}*$/u, "must not have control characters");
}

export const modelName = line(MAX_NAME_CHARACTERS);
const stopString = z.string().min(1).max(MAX_STOP_CHARACTERS);
const stops = z.union(
  [stopString, z.array(stopString).max(MAX_STOPS)],
  `expected a string, or a list of up to ${MAX_STOPS} strings`,
);
const REPLICAS_EXPECTED = `expected a whole number from 1 to ${MAX_REPLICAS}, or "auto"`;

/** Under the names of the request fields, and with their ranges. */
const samplingSchema = z
  .strictObject({
    temperature: z.number().min(0).max(2),
    top_p: z.number().min(0).max(1),
    top_k: z.int().min(0),
    min_p: z.number().min(0).max(1),
    frequency_penalty: z.number().min(-2).max(2),
    presence_penalty: z.number().min(-2).max(2),
    repetition_penalty: z.number().min(0.01).max(100),
  })
  .partial();
export type SamplingDefaults = z.infer<typeof samplingSchema>;

const defaultsSchema = samplingSchema.extend({
  max_tokens: z.int().min(1).max(MAX_TOKENS).optional(),
  stop: stops.optional(),
  completion_stop: stops.optional(),
  model_sampling: z.boolean().optional(),
  /** For clients that cannot ask for it, such as Open WebUI, whose whole upload fails with one long chunk. */
  truncate: z.boolean().optional(),
});

export const settingsSchema = z.strictObject({
  /** A Hugging Face id, optionally with `@revision`, or a folder. Either may hold a PEFT adapter. */
  model: line(MAX_REFERENCE_CHARACTERS),
  name: modelName.optional(),
  aliases: z.array(modelName).max(MAX_ALIASES).optional(),
  /** For an adapter: the served model that it goes on. Default: the one that its config names. */
  base: modelName.optional(),
  /** A small model with the same tokenizer, given as `model` is, whose guesses this one checks. */
  draft: line(MAX_REFERENCE_CHARACTERS).optional(),
  quant: z.enum(QUANTS).optional(),
  context: z.int().min(2).max(MAX_TOKENS).optional(),
  kv_tokens: z.int().min(2).max(MAX_TOKENS).optional(),
  kv_type: z.enum(KV_CHOICES).optional(),
  replicas: z
    .union(
      [z.int().min(1, REPLICAS_EXPECTED).max(MAX_REPLICAS, REPLICAS_EXPECTED), z.literal("auto")],
      REPLICAS_EXPECTED,
    )
    .optional(),
  pinned: z.boolean().optional(),
  /** False serves a model that sees without its tower. */
  pictures: z.boolean().optional(),
  defaults: defaultsSchema.optional(),
});
export type Settings = z.infer<typeof settingsSchema>;

export const loadRequestSchema = settingsSchema.extend({ stream: z.boolean().optional() });
export type LoadRequest = z.infer<typeof loadRequestSchema>;

/** For what a model's own settings leave out. Its `context` is cut to what each model can hold. */
export interface Fallbacks
  extends Pick<Settings, "context" | "kv_tokens" | "kv_type" | "replicas" | "pictures" | "defaults"> {
  readonly quant: Quant;
}

/** A model that the gateway is to serve. Its `model` is an absolute path if it is a folder. */
export interface Listing {
  readonly settings: Settings;
  /** Set when it must be an adapter. Otherwise its files say whether it is one. */
  readonly isAdapter?: boolean;
  /** Jinja source, in place of the model's own. */
  readonly template?: string;
  /** What errors call these two settings, if not by their keys. */
  readonly labels?: ContextLabels;
  /** The file and line of a setting, for a model of the config file. */
  readonly where?: (key: keyof Settings, index?: number) => string;
}

/** Puts the config file's line before an error's message. */
export function withConfigLine(error: unknown, { where }: Listing, key: keyof Settings): unknown {
  if (!where || !(error instanceof RingletError)) return error;
  const { kind, message, param, code } = error;
  return new RingletError(kind, `${where(key)}: ${message}`, { param, code, cause: error });
}
