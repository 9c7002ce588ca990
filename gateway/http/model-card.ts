import type { ModelCard } from "../../shared/model-view.js";

/** Stands for every model's date. */
export const STARTED = new Date(performance.timeOrigin);

/** Adds the fields that OpenAI's and Anthropic's clients require of a model. */
export function clientCard(card: ModelCard): object {
  const openAi = { object: "model", created: Math.floor(STARTED.getTime() / 1000), owned_by: "ringlet" };
  return { ...card, ...openAi, type: "model", display_name: card.id, created_at: STARTED };
}
