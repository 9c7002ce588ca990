// Asks the model for a reply, and reads it as it streams.
import type { ModelCard } from "../../../shared/model-view.js";
import { call, eventsOf } from "./api.js";
import { sees } from "./capabilities.js";
import { isKept, type Picture } from "./picture.js";

/** For a model that recommends nothing. Small ones wander at the API's temperature of 1, and loop without a penalty. */
const SAMPLING = {
  chat: { temperature: 0.4, top_p: 0.9, repetition_penalty: 1.05 },
  thinking: { temperature: 0.6, top_p: 0.95 },
  text: { temperature: 0.8, top_p: 0.95, repetition_penalty: 1.1 },
};
/** A text has no natural end, and the API would stop after 16 tokens. */
const CONTINUATION_TOKENS = 200;

export interface Message {
  readonly role: "user" | "assistant";
  readonly content: string;
  readonly pictures?: readonly Picture[];
}

/** `think` is left out for a model that has no such switch. */
export type Ask = { readonly messages: readonly Message[]; readonly think?: boolean } | { readonly prompt: string };

/** Some of a reply. Only the last has `tokens`, the gateway's count for the whole of it. */
export interface Piece {
  readonly content: string;
  readonly reasoning: string;
  readonly finish?: string;
  readonly tokens?: number;
}

interface Chunk {
  readonly choices?: readonly {
    readonly text?: string;
    readonly delta?: { readonly content?: string; readonly reasoning_content?: string };
    readonly finish_reason?: string | null;
  }[];
  readonly usage?: { readonly completion_tokens: number } | null;
}

/** Models are trained with a message's pictures before its text. One that cannot see gets the text alone. */
function messageFor(card: ModelCard, { role, content, pictures = [] }: Message): object {
  const parts = pictures.filter(isKept).map(({ url }) => ({ type: "image_url", image_url: { url } }));
  if (parts.length === 0 || !sees(card)) return { role, content };
  return { role, content: content === "" ? parts : [...parts, { type: "text", text: content }] };
}

function requestFor(card: ModelCard, ask: Ask): readonly [path: string, body: object] {
  const recommended = Object.keys(card.recommended_sampling).length > 0 ? card.recommended_sampling : undefined;
  if ("prompt" in ask) {
    return [
      "v1/completions",
      { ...(recommended ?? SAMPLING.text), prompt: ask.prompt, max_tokens: CONTINUATION_TOKENS },
    ];
  }
  const { think } = ask;
  const messages = ask.messages.map((message) => messageFor(card, message));
  const sampling = recommended ?? (think ? SAMPLING.thinking : SAMPLING.chat);
  const effort = think !== undefined && { reasoning_effort: think ? "medium" : "none" };
  return ["v1/chat/completions", { ...sampling, ...effort, messages }];
}

export async function* generate(card: ModelCard, ask: Ask, signal: AbortSignal): AsyncGenerator<Piece> {
  const [path, request] = requestFor(card, ask);
  const body = { ...request, model: card.id, stream: true, stream_options: { include_usage: true } };
  for await (const { choices, usage } of eventsOf<Chunk>(await call(path, { signal, body }))) {
    const { text, delta, finish_reason } = choices?.[0] ?? {};
    yield {
      content: text ?? delta?.content ?? "",
      reasoning: delta?.reasoning_content ?? "",
      finish: finish_reason ?? undefined,
      tokens: usage?.completion_tokens,
    };
  }
}

/** Whether the chat template has a switch for thinking. */
export async function canThink(model: string): Promise<boolean> {
  const response = await call(`tokenizer_info?${new URLSearchParams({ model })}`, {
    signal: AbortSignal.timeout(30_000),
  });
  const { chat_template }: { chat_template: string | null } = await response.json();
  return chat_template?.includes("enable_thinking") ?? false;
}
