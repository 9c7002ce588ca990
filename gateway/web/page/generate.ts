// Asks the model for a reply, and reads it as it streams.
import { ApiError, call, type ErrorBody } from "./api.js";

/** Small models wander at the API's default temperature of 1, and loop without a penalty. */
const CHAT = { temperature: 0.4, top_p: 0.9, repetition_penalty: 1.05, max_tokens: 2048 };
const THINKING = { temperature: 0.6, top_p: 0.95, max_tokens: 8192, reasoning_effort: "medium" };
const CONTINUING = { temperature: 0.8, top_p: 0.95, repetition_penalty: 1.1, max_tokens: 200 };

export interface Message {
  readonly role: "user" | "assistant";
  readonly content: string;
}

export type Ask = { readonly messages: readonly Message[]; readonly think: boolean } | { readonly prompt: string };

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

export async function* generate(ask: Ask, signal: AbortSignal): AsyncGenerator<Piece> {
  const [path, body] =
    "prompt" in ask
      ? ["v1/completions", { ...CONTINUING, prompt: ask.prompt }]
      : ["v1/chat/completions", { ...(ask.think ? THINKING : CHAT), messages: ask.messages }];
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
