import { z } from "zod";
import { invalid, parseAs } from "../errors.js";
import { quote } from "../format.js";

export interface Rope {
  /** Its table's name in the cache. A model with two ropes must name them apart. */
  readonly name: string;
  /** Radians per position for each pair of dimensions, with any scaling applied. A head may have more pairs. */
  readonly frequencies: readonly number[];
  /** Multiplies the sines and cosines. */
  readonly amplitude: number;
  /** Set when a pair is two neighbours, and not one dimension from each half. */
  readonly interleaved?: boolean;
  /** Set when a token has several positions, as one of a picture does: which of them turns each pair. */
  readonly axes?: readonly number[];
  /** The context that the scaling stretches the model to, where it says. */
  readonly positions?: number;
  /** LongRoPE's frequencies for a context longer than the original one. */
  readonly long?: { readonly abovePositions: number; readonly frequencies: readonly number[] };
}

const positive = z.number().positive();

export const ropeParameters = z
  .looseObject({ rope_type: z.string().nullish(), type: z.string().nullish(), rope_theta: positive.nullish() })
  .nullish();

/** transformers 5 writes `rope_parameters`; earlier releases wrote `rope_theta` and `rope_scaling`. */
const configSchema = z.object({
  rope_theta: positive.nullish(),
  rope_scaling: ropeParameters,
  rope_parameters: ropeParameters,
  original_max_position_embeddings: positive.nullish(),
});

interface Unscaled {
  readonly frequencies: readonly number[];
  readonly theta: number;
  /** The context that the model was trained with before it was stretched, and the one that its config states. */
  readonly originalPositions: number;
  readonly maxPositions: number;
}

type Scaling = (unscaled: Unscaled, settings: unknown) => Omit<Rope, "name">;

function read<Shape extends z.ZodRawShape>(settings: unknown, shape: Shape): z.infer<z.ZodObject<Shape>> {
  return parseAs(z.object(shape), settings, "config.json's rope scaling");
}

/** Slows a frequency by `factor`, but for the share of it that is kept. */
function blend(frequency: number, kept: number, factor: number): number {
  const share = Math.min(1, Math.max(0, kept));
  return frequency * (share + (1 - share) / factor);
}

const linear: Scaling = ({ frequencies }, settings) => {
  const { factor } = read(settings, { factor: positive });
  return { frequencies: frequencies.map((frequency) => frequency / factor), amplitude: 1 };
};

const llama3: Scaling = ({ frequencies, originalPositions }, settings) => {
  const s = read(settings, { factor: positive, low_freq_factor: positive, high_freq_factor: positive });
  const scaled = frequencies.map((frequency) => {
    const turns = (originalPositions * frequency) / (2 * Math.PI);
    return blend(frequency, (turns - s.low_freq_factor) / (s.high_freq_factor - s.low_freq_factor), s.factor);
  });
  return { frequencies: scaled, amplitude: 1 };
};

function yarnGain(factor: number, mscale: number): number {
  return 1 + 0.1 * mscale * Math.log(Math.max(1, factor));
}

const yarn: Scaling = ({ frequencies, theta, originalPositions, maxPositions }, settings) => {
  const optional = z.number().min(0).nullish();
  const s = read(settings, {
    factor: positive.nullish(),
    attention_factor: positive.nullish(),
    beta_fast: optional,
    beta_slow: optional,
    mscale: optional,
    mscale_all_dim: optional,
    truncate: z.boolean().default(true),
  });
  const factor = s.factor ?? maxPositions / originalPositions;
  const gain = (mscale: number): number => yarnGain(factor, mscale);
  const pairThatTurns = (turns: number): number =>
    (frequencies.length * Math.log(originalPositions / (2 * Math.PI * turns))) / Math.log(theta);
  const [fast, slow] = [pairThatTurns(s.beta_fast || 32), pairThatTurns(s.beta_slow || 1)];
  const low = Math.max(0, s.truncate ? Math.floor(fast) : fast);
  const high = Math.min(2 * frequencies.length - 1, s.truncate ? Math.ceil(slow) : slow);
  return {
    frequencies: frequencies.map((frequency, pair) =>
      blend(frequency, 1 - (pair - low) / (high - low || 1e-3), factor),
    ),
    amplitude: s.attention_factor ?? (s.mscale && s.mscale_all_dim ? gain(s.mscale) / gain(s.mscale_all_dim) : gain(1)),
    // Qwen's instructions add YaRN to a config and leave max_position_embeddings as it was.
    positions: Math.floor(factor * originalPositions),
  };
};

const longrope: Scaling = ({ frequencies, originalPositions, maxPositions }, settings) => {
  const factors = z.array(positive).length(frequencies.length);
  const s = read(settings, {
    short_factor: factors,
    long_factor: factors,
    factor: positive.nullish(),
    attention_factor: positive.nullish(),
  });
  const factor = Math.max(1, s.factor ?? maxPositions / originalPositions);
  const slowed = (by: number[]): number[] => frequencies.map((frequency, pair) => frequency / by[pair]);
  return {
    frequencies: slowed(s.short_factor),
    amplitude: s.attention_factor ?? Math.sqrt(1 + Math.log(factor) / Math.log(originalPositions)),
    long: { abovePositions: originalPositions, frequencies: slowed(s.long_factor) },
  };
};

/** The pairs span the whole head, and only the first of them turn. */
const proportional: Scaling = ({ frequencies }, settings) => {
  const s = read(settings, { factor: positive.default(1), partial_rotary_factor: positive.max(1).default(1) });
  const turning = Math.floor(s.partial_rotary_factor * frequencies.length);
  return {
    frequencies: frequencies.map((frequency, pair) => (pair < turning ? frequency / s.factor : 0)),
    amplitude: 1,
  };
};

const SCALINGS: Record<string, Scaling> = {
  default: ({ frequencies }) => ({ frequencies, amplitude: 1 }),
  linear,
  llama3,
  yarn,
  longrope,
  proportional,
};

/** `dimensions` is how many of a head's are rotated. */
export function ropeOf(config: object, dimensions: number, maxPositions: number, name = "rope"): Rope {
  const c = parseAs(configSchema, config, "config.json");
  const settings = c.rope_scaling ?? c.rope_parameters ?? {};
  const type = settings.rope_type ?? settings.type ?? "default";
  if (!Object.hasOwn(SCALINGS, type)) {
    throw invalid(`rope type ${quote(type)} is not supported; these are: ${Object.keys(SCALINGS).join(", ")}`);
  }
  const theta = settings.rope_theta ?? c.rope_parameters?.rope_theta ?? c.rope_theta ?? 10_000;
  const frequencies = Array.from({ length: dimensions / 2 }, (_, pair) => theta ** ((-2 * pair) / dimensions));
  const stated = read(settings, { original_max_position_embeddings: positive.nullish() });
  const originalPositions =
    c.original_max_position_embeddings ?? stated.original_max_position_embeddings ?? maxPositions;
  return { name, ...SCALINGS[type]({ frequencies, theta, originalPositions, maxPositions }, settings) };
}

/** The part of each head that rope turns, which a config gives beside its rope's settings or among them. */
export function rotatedShareOf(config: object, otherwise: number): number {
  const share = { partial_rotary_factor: positive.max(1).nullish() };
  const c = parseAs(configSchema.extend(share), config, "config.json");
  const own = read(c.rope_scaling ?? c.rope_parameters ?? {}, share);
  return own.partial_rotary_factor ?? c.partial_rotary_factor ?? otherwise;
}

/** What DeepSeek multiplies attention's scores by, once its rope is scaled. */
export function scoreGainOf(config: object): number {
  const c = parseAs(configSchema, config, "config.json");
  const settings = c.rope_scaling ?? c.rope_parameters ?? {};
  if ((settings.rope_type ?? settings.type ?? "default") === "default") return 1;
  const s = read(settings, { factor: positive.default(1), mscale_all_dim: z.number().min(0).nullish() });
  return yarnGain(s.factor, s.mscale_all_dim ?? 0) ** 2;
}

/** transformers rounds the angle to float32, and models are trained that way. */
export function angleAt(position: number, frequency: number): number {
  return Math.fround(position * Math.fround(frequency));
}

/** Cached keys are already rotated, so one set of frequencies must serve the whole context. */
export function frequenciesFor({ frequencies, long }: Rope, contextTokens: number): readonly number[] {
  return long && contextTokens > long.abovePositions ? long.frequencies : frequencies;
}
