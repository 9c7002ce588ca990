// Finds a model's files in the store that Ollama keeps on this machine.
import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import { codeOf, invalid, parseJsonAs, RingletError } from "../errors.js";
import type { GgufFiles } from "./gguf/files.js";

export const OLLAMA_PREFIX = "ollama:";

const DEFAULT_PATH = ["registry.ollama.ai", "library"];
const NAME = /^(?<path>\w[\w.-]*(\/\w[\w.-]*){0,2})(:(?<tag>\w[\w.-]*))?$/;
const MAX_LISTED = 40;
const SAMPLING_KEYS = {
  temperature: "temp",
  top_k: "top_k",
  top_p: "top_p",
  min_p: "min_p",
  repeat_penalty: "penalty_repeat",
};

const layerSchema = z.object({
  mediaType: z.string(),
  digest: z.string().regex(/^sha256[:-][0-9a-f]{64}$/, "not a SHA-256 digest"),
});
const manifestSchema = z.object({ layers: z.array(layerSchema).nullish() });

export interface OllamaModel {
  /** The folder that holds the files. */
  readonly blobs: string;
  readonly files: GgufFiles;
  /** In Go's template language, which Ringlet does not read. */
  readonly hasTemplate: boolean;
}

function ifMissing<Value>(value: Value): (error: unknown) => Value {
  return (error) => {
    if (codeOf(error) !== "ENOENT" && codeOf(error) !== "ENOTDIR") throw error;
    return value;
  };
}

/** Each model's name as `ollama list` gives it, and its manifest's path. */
async function modelsIn(store: string): Promise<{ name: string; path: string }[]> {
  const manifests = join(store, "manifests");
  const paths = await readdir(manifests, { recursive: true }).catch(ifMissing([]));
  return paths.sort().flatMap((path) => {
    const segments = path.split(/[\\/]/);
    return segments.length === 4
      ? { name: shortName(segments.slice(0, 3), segments[3]), path: join(manifests, path) }
      : [];
  });
}

function shortName(path: readonly string[], tag: string): string {
  const full = [...DEFAULT_PATH.slice(0, 3 - path.length), ...path];
  const stated = full.findIndex((segment, index) => segment !== DEFAULT_PATH[index]);
  return `${full.slice(stated).join("/")}:${tag}`;
}

/** A Modelfile's sampling, which becomes what the model recommends. */
async function samplingIn(path: string): Promise<GgufFiles["keys"]> {
  const parameters = parseJsonAs(z.looseObject({}), await readFile(path, "utf8"), "Ollama's parameters");
  const stated = Object.entries(SAMPLING_KEYS).filter(([name]) => name in parameters);
  return Object.fromEntries(stated.map(([name, key]) => [`general.sampling.${key}`, parameters[name]]));
}

async function modelAt(path: string, blobs: string, log?: (message: string) => void): Promise<OllamaModel> {
  const { layers } = parseJsonAs(manifestSchema, await readFile(path, "utf8"), "Ollama's manifest");
  const blobsOf = (kind: string): string[] =>
    (layers ?? [])
      .filter(({ mediaType }) => mediaType === `application/vnd.ollama.image.${kind}`)
      .map(({ digest }) => digest.replace(":", "-"));
  const parts = blobsOf("model");
  if (parts.length === 0) throw invalid("Ollama has no GGUF file of it on this machine");
  if (blobsOf("adapter").length > 0) throw invalid("it has an adapter, which is not supported");
  if (blobsOf("system").length > 0) log?.("The system prompt in its Modelfile is not used; send it with each request");
  const [parameters] = blobsOf("params");
  const keys = parameters ? await samplingIn(join(blobs, parameters)) : undefined;
  const files = { parts, projectors: blobsOf("projector"), workingTags: [], keys };
  return { blobs, files, hasTemplate: blobsOf("template").length > 0 };
}

/** `reference` is NAME[:TAG], after the prefix. `stores` are searched in turn. */
export async function findInOllama(
  reference: string,
  stores: readonly string[],
  log?: (message: string) => void,
): Promise<OllamaModel> {
  const { path, tag = "latest" } = NAME.exec(reference)?.groups ?? {};
  if (!path) throw invalid("it is not a name such as ollama:qwen3:8b");
  const wanted = shortName(path.split("/"), tag).toLowerCase();
  const names: string[] = [];
  for (const store of stores) {
    const models = await modelsIn(store);
    const found = models.find(({ name }) => name.toLowerCase() === wanted);
    if (found) return modelAt(found.path, join(store, "blobs"), log);
    names.push(...models.map(({ name }) => name));
  }
  const message =
    names.length > 0
      ? `Ollama has not pulled it; it has ${names.slice(0, MAX_LISTED).join(", ")}`
      : `Ollama has no models in ${stores.join(" or ")}; set OLLAMA_MODELS to its folder`;
  throw new RingletError("not_found", message);
}
