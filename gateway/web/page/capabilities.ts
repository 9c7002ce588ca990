// What a model can do, in the page's words.
import type { ModelCard } from "../../../shared/model-view.js";

const LABELS: Readonly<Record<string, string | undefined>> = {
  completion: "chat",
  vision: "pictures",
  embedding: "embeddings",
  rerank: "reranking",
  "text-classification": "text classification",
  "token-classification": "token classification",
  "question-answering": "question answering",
  "fill-mask": "filling masks",
  "zero-shot-image-classification": "picture classification",
};

/** A model that has not been opened is assumed to generate, as most do. */
export function generates({ capabilities }: ModelCard): boolean {
  return capabilities?.includes("completion") ?? true;
}

/** Pictures reach a model through its chat template. */
export function sees({ capabilities, chat }: ModelCard): boolean {
  return chat !== false && (capabilities?.includes("vision") ?? false);
}

/** Empty until the model has been opened. */
export function describeCapabilities({ capabilities = [], chat }: ModelCard): string {
  const labelOf = (name: string): string =>
    name === "completion" && chat === false ? "text completion" : (LABELS[name] ?? name);
  return capabilities.map(labelOf).join(" and ");
}

/** Where to send requests for a model that does not generate. */
export function routeOf({ capabilities: [task] = [] }: ModelCard): string {
  if (task === "embedding") return "/v1/embeddings";
  return task === "rerank" ? "/v1/rerank" : `/v1/tasks/${task}`;
}
