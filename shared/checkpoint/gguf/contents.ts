// A GGUF model in the form that a safetensors one has: a config, tokenizer files, and tensors by transformers' names.
import { invalid, messageOf, RingletError } from "../../errors.js";
import { decodeFloats, isFloatType } from "../../floats.js";
import { quote } from "../../format.js";
import { specOf } from "../../model/families/index.js";
import { modelOf } from "../../model/manifest.js";
import { encodingOf } from "../encodings/index.js";
import { type TensorLocation, valuesIn } from "../location.js";
import type { SourceSettings } from "../opened.js";
import type { Contents } from "../snapshot.js";
import { collect, type PrefixSource, type Read } from "../store.js";
import { architectureOf } from "./architectures/index.js";
import type { GgufFiles } from "./files.js";
import { type GgufHeader, readGgufHeader } from "./header.js";
import { type GgufModel, type Header, ROPE_TENSORS, withoutExtraLayers } from "./model.js";
import { modelRoles } from "./model-roles.js";
import type { Conversion } from "./ollama/conversion.js";
import { ollamaConversionOf } from "./ollama/index.js";
import { poolingOf } from "./pooling.js";
import { seeingModelOf, withSpecialMarkers } from "./projectors.js";
import { listTensors } from "./tensors.js";
import { textsOf } from "./tokenizer.js";
import { towerRoles } from "./tower-roles.js";
import { FILE_TYPES, UnsupportedType } from "./types.js";

const MAX_ROPE_FACTORS = 4096;
const MAX_PROJECTORS = 4;
const UNUSED_TOWER = "The towers for pictures or sound in Ollama's file are not used, so the model takes only text";

type Store = PrefixSource & { readonly read: Read };
type Sizes = Contents["files"];
type Weights = Pick<Contents, "config" | "companions" | "tensors"> & { readonly markers?: readonly number[] };

async function headerOf(store: Store, file: string): Promise<GgufHeader> {
  const header = await readGgufHeader(store, file);
  if (!header) throw invalid(`${file} is missing`);
  return header;
}

/** The first part's keys, and every part's tensors. */
async function readParts(store: Store, parts: readonly string[]): Promise<Header & { readonly files: Sizes }> {
  const tensors = new Map<string, TensorLocation>();
  const files: Sizes = {};
  let metadata: Header["metadata"] = {};
  for (const [index, file] of parts.entries()) {
    const header = await headerOf(store, file);
    const { "split.no": number = 0, "split.count": count } = header.metadata;
    if (number !== index || (count || 1) !== parts.length) {
      const stated = `${file} says that it is part ${quote(Number(number) + 1)} of ${quote(count || 1)}`;
      throw invalid(`${stated}; the parts must keep their names, which end as -00001-of-00002.gguf does`);
    }
    if (index === 0) {
      metadata = header.metadata;
      // An unsupported architecture is the error to report, before anything more is downloaded.
      architectureOf((ollamaConversionOf(header)?.model ?? header).metadata);
    }
    files[file] = header.fileBytes;
    for (const [name, location] of header.tensors) {
      const other = tensors.get(name);
      if (other) throw invalid(`${other.file} and ${file} both hold ${quote(name)}`);
      tensors.set(name, location);
    }
  }
  return { metadata, tensors, files };
}

/** Moves the tensors that scale rope to `ropeFactors`. */
async function withRopeFactors(store: Store, header: Header): Promise<GgufModel> {
  const tensors = new Map(header.tensors);
  const ropeFactors: Record<string, number[]> = {};
  for (const name of ROPE_TENSORS) {
    const location = tensors.get(name);
    if (!location) continue;
    const { dtype, shape } = location;
    if (!isFloatType(dtype) || valuesIn(shape) > MAX_ROPE_FACTORS) {
      throw invalid(`tensor ${quote(name)} is ${dtype} [${shape}], not a short list of floats`);
    }
    const [{ file, start, end }] = encodingOf(name, location).spans;
    ropeFactors[name] = [...decodeFloats(await collect(store.read(file, start, end)), dtype)];
    tensors.delete(name);
  }
  return { metadata: header.metadata, tensors, ropeFactors };
}

/** As JSON would carry it to a node. */
function plain<Value>(value: Value): Value {
  return JSON.parse(JSON.stringify(value));
}

function weightsOf(whole: GgufModel, projector?: Header): Weights {
  const { name, config: configOf, ...layout } = architectureOf(whole.metadata);
  const model = withoutExtraLayers(whole, name);
  const text = plain(configOf(model, name));
  const seeing = projector && seeingModelOf(text, model.metadata, projector);
  const { config, companions } = plain(seeing ?? { config: text, companions: poolingOf(model, name) });
  const spec = specOf(config, companions);
  const roles = modelRoles(spec, layout, (tensor) => model.tensors.has(tensor));
  const { entries, stray } = listTensors(roles, model.tensors);
  if (stray) throw invalid(`it has a tensor ${quote(stray)} that this architecture does not use`);
  // A projector may hold more than the tower needs.
  const tower =
    seeing &&
    spec.tower &&
    listTensors(towerRoles(spec.tower, projector.tensors, seeing.projections), projector.tensors);
  return {
    config,
    companions,
    markers: seeing?.markers,
    tensors: plain({ ...entries, ...tower?.entries }),
  };
}

/** The mixture that the header names, or else the type that holds the most weights. */
function quantisationOf({ metadata }: Header, { tensors }: Weights): string | undefined {
  const totals = new Map<string, number>();
  for (const { dtype, shape } of Object.values(tensors)) {
    if (!isFloatType(dtype)) totals.set(dtype, (totals.get(dtype) ?? 0) + valuesIn(shape));
  }
  const [commonest] = [...totals].sort(([, a], [, b]) => b - a).map(([dtype]) => dtype);
  return commonest && (FILE_TYPES[Number(metadata["general.file_type"])] ?? commonest);
}

function isRefusal(error: unknown): error is RingletError {
  return error instanceof RingletError && error.kind === "invalid";
}

/** Ollama's layouts change between its versions, so a file that does not fit is more likely new than damaged. */
function unknownLayout(cause: RingletError): RingletError {
  const problem = `it is Ollama's own conversion, in a layout that is not supported (${cause.message})`;
  return invalid(`${problem}; use the model's safetensors, or a GGUF file from llama.cpp's converter`, { cause });
}

/** The model with the first of `projectors` that suits it. If none does, the model is still served for text. */
async function withProjector(
  store: Store,
  model: GgufModel,
  projectors: readonly string[],
  log?: (message: string) => void,
): Promise<(Weights & { readonly files: Sizes }) | undefined> {
  for (const file of projectors.slice(0, MAX_PROJECTORS)) {
    try {
      const header = await headerOf(store, file);
      const seeing = { ...weightsOf(model, header), files: { [file]: header.fileBytes } };
      modelOf({ name: file, fingerprint: "", ...seeing });
      log?.(`${file} gives the model its pictures`);
      return seeing;
    } catch (error) {
      if (!isRefusal(error)) throw error;
      log?.(`${file} is not used, so it gives the model no pictures: ${messageOf(error)}`);
    }
  }
  return undefined;
}

export async function readGgufContents(
  store: Store,
  { parts, projectors, workingTags, keys }: GgufFiles,
  { log, ggufTexts }: Pick<SourceSettings, "log" | "ggufTexts"> = {},
): Promise<Contents> {
  const { files, ...header } = await readParts(store, parts).catch((error) => {
    if (!(error instanceof UnsupportedType)) throw error;
    const tags = workingTags.length > 0 ? workingTags : ["Q2_K", "Q3_K_M", "Q4_K_M"];
    throw invalid(`${error.message}; ${tags.length > 1 ? "these tags" : "this tag"} would work: ${tags.join(", ")}`);
  });
  const conversion = ollamaConversionOf(header);
  const own: Conversion = conversion ?? { model: header };
  const model = await withRopeFactors(store, own.model);
  let alone: Weights;
  try {
    alone = weightsOf(model, own.projector);
    modelOf({ name: parts[0], fingerprint: "", files, ...alone });
  } catch (error) {
    throw conversion && isRefusal(error) ? unknownLayout(error) : error;
  }
  const seeing = own.projector ? undefined : await withProjector(store, model, projectors, log);
  if (own.hasUnusedTower && !seeing) log?.(UNUSED_TOWER);
  const { markers = [], ...weights } = seeing ?? alone;
  const texts = await (ggufTexts ?? textsOf)({ ...withSpecialMarkers(model.metadata, markers), ...keys });
  return {
    ...weights,
    quantisation: quantisationOf(header, weights),
    files: { ...files, ...seeing?.files, "tokenizer.json": Buffer.byteLength(texts["tokenizer.json"]) },
    texts,
  };
}
