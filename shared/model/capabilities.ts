import type { Purpose } from "./purpose.js";
import type { ModelSpec } from "./spec.js";

export type Capability = "completion" | "vision" | "rerank" | Purpose["task"];

export function capabilitiesOfModel({ purpose, tower }: ModelSpec): Capability[] {
  if (!purpose) return tower ? ["completion", "vision"] : ["completion"];
  const reranks = purpose.task === "text-classification" && purpose.labels.length === 1;
  return reranks ? ["rerank", purpose.task] : [purpose.task];
}

/** Where the gateway serves it. */
export function routeFor(capability: Capability): string {
  if (capability === "completion" || capability === "vision") return "/v1/chat/completions";
  if (capability === "embedding") return "/v1/embeddings";
  return capability === "rerank" ? "/v1/rerank" : `/v1/tasks/${capability}`;
}
