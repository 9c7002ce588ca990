// The served models, as Ollama describes its own.
import { createHash } from "node:crypto";
import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { traitsOf } from "../../../shared/devices.js";
import { parametersOf } from "../../../shared/model/footprint.js";
import { quantOf } from "../../../shared/model-view.js";
import { sum } from "../../../shared/sum.js";
import { VERSION } from "../../../shared/version.js";
import type { Catalog } from "../../models/catalog.js";
import type { ServedModel } from "../../models/served-model.js";
import { STARTED } from "../model-card.js";
import { documented } from "../openapi.js";
import { requestedModel } from "../requested-model.js";
import { validate } from "../validate.js";

/** Clients choose features by Ollama's version, so this is one whose routes are all here. */
const OLLAMA_VERSION = "0.13.4";
/** Ollama says "never" with a date that is far off. */
const NEVER = new Date("2999-01-01T00:00:00Z");

const showSchema = z.object({ model: z.string().nullish(), name: z.string().nullish() });

function familyOf({ checkpoint }: ServedModel): string {
  return String(checkpoint.manifest.config.model_type);
}

function detailsOf(served: ServedModel): object {
  const { spec, manifest } = served.checkpoint;
  const [family, count] = [familyOf(served), parametersOf(spec)];
  return {
    parent_model: "",
    format: Object.keys(manifest.files).some((file) => file.endsWith(".safetensors")) ? "safetensors" : "gguf",
    family,
    families: [family],
    parameter_size: count >= 1e9 ? `${(count / 1e9).toFixed(1)}B` : `${(count / 1e6).toFixed(1)}M`,
    quantization_level: quantOf({ quant: served.quant, quantisation: manifest.quantisation }),
  };
}

function capabilitiesOf({ capabilities, text, prompts }: ServedModel): string[] {
  const completes = capabilities.includes("completion");
  const chats = completes && text.chatTemplate !== undefined;
  const has = {
    completion: completes,
    tools: chats,
    insert: completes && prompts.fillMarkers !== undefined,
    vision: capabilities.includes("vision"),
    thinking: chats && prompts.template.reasoningFormat !== undefined,
    embedding: capabilities.includes("embedding"),
  };
  return Object.entries(has).flatMap(([capability, isThere]) => (isThere ? capability : []));
}

function entryOf(served: ServedModel): object {
  const { files, fingerprint } = served.checkpoint.manifest;
  const name = served.name.includes(":") ? served.name : `${served.name}:latest`;
  const digest = createHash("sha256").update(fingerprint).digest("hex");
  return { name, model: name, size: sum(Object.values(files)), digest, details: detailsOf(served) };
}

function runningEntryOf(served: ServedModel): object {
  const { replicas, keptForMs } = served.deployment;
  const held = [...replicas.held()];
  const onGpus = held.filter(([{ device }]) => traitsOf(device).kernels === "gpu");
  const [size, size_vram] = [held, onGpus].map((stages) => sum(stages.map(([, { bytes }]) => bytes)));
  const expires_at = new Date(Math.min(Date.now() + keptForMs, NEVER.getTime()));
  return { ...entryOf(served), size, size_vram, expires_at, context_length: served.text.contextTokens };
}

function descriptionOf(served: ServedModel): object {
  const { spec } = served.checkpoint;
  const family = familyOf(served);
  return {
    license: "",
    modelfile: "",
    parameters: `num_ctx ${served.text.contextTokens}`,
    // Continue looks for this word to tell whether a model fills in a middle.
    template: (served.text.chatTemplate ?? "") + (served.prompts.fillMarkers ? "{# .Suffix #}" : ""),
    details: detailsOf(served),
    model_info: {
      "general.architecture": family,
      "general.basename": served.name,
      "general.parameter_count": parametersOf(spec),
      [`${family}.block_count`]: spec.layers,
      [`${family}.context_length`]: served.text.contextTokens,
      [`${family}.embedding_length`]: spec.hidden,
    },
    capabilities: capabilitiesOf(served),
    modified_at: STARTED,
  };
}

export function modelRoutes(app: FastifyInstance, catalog: Catalog): void {
  const usable = (): ServedModel[] => catalog.opened.filter((served) => capabilitiesOf(served).length > 0);
  app.get("/api/version", documented("The version of Ollama whose API is served"), () => ({
    version: OLLAMA_VERSION,
    ringlet: VERSION,
  }));
  app.get("/api/tags", documented("The models that Ollama's routes can use"), () => ({
    models: usable().map((served) => ({ ...entryOf(served), modified_at: STARTED })),
  }));
  app.get("/api/ps", documented("Those of them that are in memory"), () => ({
    models: usable()
      .filter(({ deployment }) => deployment.isLive)
      .map(runningEntryOf),
  }));
  app.post("/api/show", documented("One model, in Ollama's dialect", { body: showSchema }), (request) => {
    const { model, name } = validate(showSchema, request.body);
    return descriptionOf(requestedModel(catalog, request, model || name));
  });
}
