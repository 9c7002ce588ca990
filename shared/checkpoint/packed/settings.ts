// Reads a `quantization_config`, and refuses by name what cannot be served.
import { z } from "zod";
import { parseAs } from "../../errors.js";
import { quote } from "../../format.js";
import { agreed, type Scheme, unsupported } from "./scheme.js";

type Settings = Record<string, unknown>;
type Reader = (settings: Settings, what: string) => Scheme;

/** Where older checkpoints keep their settings, and the method that each file implies. */
export const SCHEME_FILES = [
  ["quantize_config.json", "gptq"],
  ["quant_config.json", "awq"],
] as const;

const name = z.string().toLowerCase().nullish();
const flag = z.boolean().nullish();
const tile = z.tuple([z.int().min(1), z.int().min(1)]).nullish();
const settingsSchema = z.looseObject({}).nullish();

function isSet(value: unknown): boolean {
  return Boolean(value) && (typeof value !== "object" || Object.keys(value ?? {}).length > 0);
}

function groupTiles(sizes: readonly (number | null | undefined)[]): Scheme["tiles"] {
  // −1 stands for a whole row.
  return [...new Set(sizes)].flatMap((size) => (size && size > 0 ? [[1, size] as const] : []));
}

const grouping = z.object({ group_size: z.int().nullish(), sym: flag, desc_act: flag });
const overrides = z.record(z.string(), grouping.or(z.boolean())).nullish();

/** Overrides name their modules by regular expressions, which are never run: any module may use any override's settings. */
function groupsIn(settings: Settings, what: string): Omit<Scheme, "format"> {
  const schema = grouping.extend({ q_group_size: z.int().nullish(), dynamic: overrides, extra_config: overrides });
  const { dynamic, extra_config, q_group_size, ...base } = parseAs(schema, settings, what);
  const own = Object.values({ ...dynamic, ...extra_config }).filter((each) => typeof each === "object");
  const all = [base, ...own];
  return {
    tiles: groupTiles([q_group_size, ...all.map(({ group_size }) => group_size)]),
    symmetric: agreed(all.map(({ sym }) => sym ?? base.sym)),
    reordered: all.some(({ desc_act }) => desc_act),
  };
}

const awq: Reader = (settings, what) => {
  const c = parseAs(z.object({ version: name, checkpoint_format: name, format: name, backend: name }), settings, what);
  const version = c.backend === "llm-awq" ? c.backend : (c.version ?? c.checkpoint_format ?? c.format ?? "gemm");
  if (version !== "gemm") throw unsupported(`AWQ's ${quote(version)} layout`);
  return { format: "AWQ", ...groupsIn(settings, what) };
};

const gptq: Reader = (settings, what) => {
  const c = parseAs(z.object({ checkpoint_format: name, format: name, is_marlin_format: flag }), settings, what);
  const version = c.is_marlin_format ? "marlin" : (c.checkpoint_format ?? c.format ?? "gptq");
  if (version !== "gptq" && version !== "gptq_v2") throw unsupported(`GPTQ's ${quote(version)} layout`);
  return { format: "GPTQ", ...groupsIn(settings, what), zerosLessOne: version === "gptq" };
};

const autoRound: Reader = (settings, what) => {
  const c = parseAs(z.object({ packing_format: name, backend: name, data_type: name }), settings, what);
  if (c.data_type && !c.data_type.startsWith("int")) throw unsupported(`AutoRound's ${quote(c.data_type)} type`);
  if (["rotation_config", "spinquant_config", "hadamard_config"].some((key) => isSet(settings[key]))) {
    throw unsupported("AutoRound's rotations");
  }
  const packing = c.packing_format ?? (c.backend && c.backend !== "auto" ? c.backend : "auto_gptq");
  if (packing.includes("awq")) return { format: "AWQ", ...groupsIn(settings, what) };
  if (!/gptq|exllama|triton|^auto_round$/.test(packing)) throw unsupported(`AutoRound's ${quote(packing)} layout`);
  return { format: "GPTQ", ...groupsIn(settings, what), zerosLessOne: /gptq(?!model)/.test(packing) };
};

const COMPRESSED_FORMATS = /^((pack|int|float|naive)-quantized|mixed-precision|dense)$/;
const weightsSchema = z.object({
  num_bits: z.int().default(8),
  type: z.string().toLowerCase().default("int"),
  symmetric: z.boolean().default(true),
  group_size: z.int().nullish(),
  // Some early configs have it as text, such as "128x128".
  block_structure: tile.catch(undefined),
});
const compressedSchema = z.object({
  format: name,
  // A group may be only the name of a preset, and a list of its targets.
  config_groups: z
    .record(z.string(), z.object({ format: name, weights: weightsSchema.nullish() }).or(z.array(z.string())))
    .nullish(),
  sparsity_config: z.object({ format: name }).nullish(),
});

const compressedTensors: Reader = (settings, what) => {
  const c = parseAs(compressedSchema, settings, what);
  const groups = Object.values(c.config_groups ?? {}).flatMap((group) => (Array.isArray(group) ? [] : group));
  const weights = groups.flatMap((group) => group.weights ?? []);
  const other = [c, ...groups].find(({ format }) => format && !COMPRESSED_FORMATS.test(format));
  if (other) throw unsupported(`compressed-tensors' ${quote(other.format)} format`);
  const odd = weights.find(({ type, num_bits }) => type !== "int" && !(type === "float" && num_bits === 8));
  if (odd) throw unsupported(`compressed-tensors' ${odd.num_bits}-bit ${quote(odd.type)} type`);
  const sparsity = c.sparsity_config?.format ?? "dense";
  if (sparsity !== "dense") throw unsupported(`compressed-tensors' ${quote(sparsity)} sparsity`);
  if (isSet(settings.transform_config)) throw unsupported("compressed-tensors' transforms");
  const blocks = weights.flatMap(({ block_structure }) => (block_structure ? [block_structure] : []));
  return {
    format: "compressed-tensors",
    tiles: [...blocks, ...groupTiles(weights.map(({ group_size }) => group_size))],
    symmetric: agreed(weights.map(({ symmetric }) => symmetric)),
  };
};

const fp8: Reader = (settings, what) => {
  const { weight_block_size } = parseAs(z.object({ weight_block_size: tile }), settings, what);
  return { format: "FP8", tiles: weight_block_size ? [weight_block_size] : [] };
};

const modelOpt: Reader = (settings, what) => {
  if (settings.quant_algo !== "FP8") throw unsupported(`ModelOpt's ${quote(settings.quant_algo)}`);
  return fp8(settings, what);
};

/** Its modules' bits and groups all follow from their shapes. */
const mlx: Reader = (settings) => {
  const modes = [settings, ...Object.values(settings)].map((each) => z.object({ mode: z.string() }).safeParse(each));
  const other = modes.find(({ data }) => data && data.mode !== "affine" && data.mode !== "mxfp4");
  if (other) throw unsupported(`MLX's ${quote(other.data?.mode)} mode`);
  return { format: "MLX", tiles: [] };
};

/** By `quant_method`. */
const READERS = new Map<unknown, Reader>([
  ["awq", awq],
  ["gptq", gptq],
  ["auto-round", autoRound],
  ["intel/auto-round", autoRound],
  ["compressed-tensors", compressedTensors],
  ["fp8", fp8],
  ["fbgemm_fp8", fp8],
  ["modelopt", modelOpt],
  ["mlx", mlx],
  ["mxfp4", () => ({ format: "MXFP4", tiles: [] })],
]);

function impliedMethod(settings: Settings): string | undefined {
  if ("load_in_4bit" in settings || "load_in_8bit" in settings) return "bitsandbytes";
  if ("desc_act" in settings || "sym" in settings) return "gptq";
  return "bits" in settings ? "mlx" : undefined;
}

/** `what` names the settings in an error. */
export function schemeOf(settings: Settings, what: string): Scheme {
  const method = parseAs(z.object({ quant_method: name }), settings, what).quant_method ?? impliedMethod(settings);
  const reader = READERS.get(method);
  if (!reader) throw unsupported(method ? quote(method) : `a method that ${what} does not name`);
  return reader(settings, what);
}

/** Undefined when config.json says nothing of quantisation. */
export function schemeIn(config: Settings): Scheme | undefined {
  const { text_config } = parseAs(z.object({ text_config: settingsSchema }), config, "config.json");
  // MLX's own key comes first, since a model that it converted may keep the original's other one.
  for (const key of ["quantization", "quantization_config", "compression_config"]) {
    const what = `config.json's ${key}`;
    const settings = parseAs(settingsSchema, config[key] || text_config?.[key] || undefined, what);
    if (settings && isSet(settings)) return schemeOf(settings, what);
  }
  return undefined;
}
