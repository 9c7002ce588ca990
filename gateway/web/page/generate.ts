// Asks the model for a reply, and reads it as it streams.
import { ApiError, call, type ErrorBody } from "./api.js";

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

interface Chunk extends ErrorBody {
  readonly choices?: readonly {
    readonly text?: string;
    readonly delta?: { readonly content?: string; readonly reasoning_content?: string; readonly reasoning?: string };
    readonly finish_reason?: string | null;
  }[];
  readonly usage?: { readonly completion_tokens: number } | null;
}

/** The gateway writes each event's data on one line. */
async function* eventsOf(response: Response): AsyncGenerator<string> {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader?.read(); read && !read.done; read = await reader?.read()) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) if (line.startsWith("data:")) yield line.slice("data:".length).trim();
  }
}

/** Read for each message, since the gateway may have restarted with another model. */
async function recommendedSampling(signal: AbortSignal): Promise<object | undefined> {
  const { data }: { data: { recommended_sampling?: object }[] } = await (await call("v1/models", signal)).json();
  const sampling = data[0].recommended_sampling ?? {};
  return Object.keys(sampling).length > 0 ? sampling : undefined;
}

function requestFor(ask: Ask, recommended: object | undefined): readonly [path: string, body: object] {
  if ("prompt" in ask)
    return [
      "v1/completions",
      { ...(recommended ?? SAMPLING.text), prompt: ask.prompt, max_tokens: CONTINUATION_TOKENS },
    ];
  const { messages, think } = ask;
  const sampling = recommended ?? (think ? SAMPLING.thinking : SAMPLING.chat);
  const effort = think !== undefined && { reasoning_effort: think ? "medium" : "none" };
  return ["v1/chat/completions", { ...sampling, ...effort, messages }];
}

export async function* generate(ask: Ask, signal: AbortSignal): AsyncGenerator<Piece> {
  const [path, body] = requestFor(ask, await recommendedSampling(signal));
  const response = await call(path, signal, { ...body, stream: true, stream_options: { include_usage: true } });
  for await (const data of eventsOf(response)) {
    if (data === "[DONE]") return;
    const { error, choices, usage }: Chunk = JSON.parse(data);
    if (error) throw new ApiError(error.message ?? "The reply failed.", undefined, error.code);
    const { text, delta, finish_reason } = choices?.[0] ?? {};
    yield {
      content: text ?? delta?.content ?? "",
      reasoning: delta?.reasoning_content ?? delta?.reasoning ?? "",
      finish: finish_reason ?? undefined,
      tokens: usage?.completion_tokens,
    };
  }
  throw new Error("the stream ended early");
}

/** Whether the chat template has a switch for thinking. */
export async function canThink(): Promise<boolean> {
  const response = await call("tokenizer_info", AbortSignal.timeout(30_000));
  const { chat_template }: { chat_template: string | null } = await response.json();
  return chat_template?.includes("enable_thinking") ?? false;
}
