// What a gateway says about the models that it serves.
import { RingletError } from "../shared/errors.js";
import { quote } from "../shared/format.js";
import type { Capability } from "../shared/model/capabilities.js";
import { type ModelCard, modelList } from "../shared/model-view.js";
import type { GatewayHttp } from "./http.js";
import type { ModelInfo } from "./types.js";

/** The default model's comes first. */
export async function readModelCards(http: GatewayHttp, signal?: AbortSignal): Promise<ModelCard[]> {
  return (await http.call("GET", "/v1/models", modelList, signal)).data;
}

export function cardNamed(cards: readonly ModelCard[], name: string): ModelCard | undefined {
  return cards.find(({ id, aliases }) => id === name || aliases.includes(name));
}

/** A model that has not been opened, and any of an older gateway, gets the benefit of the doubt. */
export function mayDo({ capabilities }: ModelCard, capability: Capability): boolean {
  return capabilities?.includes(capability) ?? true;
}

/** As the gateway chooses for a request that names no model: the first that can, or else the default. */
export function cardFor(cards: readonly ModelCard[], capability: Capability): ModelCard {
  return (
    cards.find(({ state, capabilities }) => state !== "unloading" && capabilities?.includes(capability)) ?? cards[0]
  );
}

function notServed({ url }: GatewayHttp, cards: readonly ModelCard[], name: string): RingletError {
  const message = `the gateway at ${url} serves ${cards.map(({ id }) => quote(id)).join(", ")}, not ${quote(name)}`;
  return new RingletError("not_found", message, { param: "model", code: "model_not_found" });
}

/** The card of `model`, or of the first that generates. It is a client's first call, so when it fails `http` is closed. */
export async function readModelCard(
  http: GatewayHttp,
  { model, signal }: { readonly model?: string; readonly signal?: AbortSignal } = {},
): Promise<ModelCard> {
  try {
    const cards = await readModelCards(http, signal);
    if (model === undefined) return cardFor(cards, "completion");
    const card = cardNamed(cards, model);
    if (!card) throw notServed(http, cards, model);
    return card;
  } catch (error) {
    await http.close();
    throw error;
  }
}

export function infoOf({
  id,
  aliases,
  state,
  capabilities,
  max_model_len,
  recommended_sampling,
}: ModelCard): ModelInfo {
  const { temperature, top_p, top_k, min_p, repetition_penalty } = recommended_sampling;
  return {
    name: id,
    aliases,
    state,
    capabilities,
    contextTokens: max_model_len,
    recommendedSampling: { temperature, topP: top_p, topK: top_k, minP: min_p, repetitionPenalty: repetition_penalty },
  };
}
