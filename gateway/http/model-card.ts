import type { ModelCard } from "../../shared/model-view.js";

const STARTED_SECONDS = Math.floor(performance.timeOrigin / 1000);

/** Adds the fields that OpenAI's clients require of a model. */
export function openAiCard(card: ModelCard): object {
  return { ...card, object: "model", created: STARTED_SECONDS, owned_by: "ringlet" };
}
