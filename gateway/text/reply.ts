// The one generation path: a prompt's ids in, a reply's text out.
import { createHash, randomUUID } from "node:crypto";
import { checkTokenIds } from "../../shared/wire/tensor.js";
import type { Engine } from "../engine/engine.js";
import type { JobEvent, SamplingSettings } from "../engine/sequence.js";
import { Detokenizer } from "./detokenizer.js";
import { StopWords } from "./stop-words.js";
import type { TextModel } from "./text-model.js";

export interface ReplyRequest {
  readonly prompt: readonly number[];
  /** Cut to what the context has room for. */
  readonly maxTokens: number;
  readonly minTokens: number;
  readonly ignoreEos: boolean;
  readonly stop: readonly string[];
  readonly seed: number | undefined;
  readonly sampling: Omit<SamplingSettings, "seed">;
  /** False when the reply continues the prompt's text. */
  readonly startsText: boolean;
}

export type FinishReason = "stop" | "length";

export type Finish = Extract<ReplyEvent, { type: "finish" }>;

/** Each token gives a `text` event, which may be empty. `finish` comes last. */
export type ReplyEvent =
  | { readonly type: "text"; readonly text: string }
  | { readonly type: "finish"; readonly reason: FinishReason; readonly tokens: number; readonly cachedTokens: number };

function seedFor(seed: number | undefined): number {
  return createHash("sha256")
    .update(String(seed ?? randomUUID()))
    .digest()
    .readUIntLE(0, 6);
}

/** Admits the request or throws; the work is freed when `signal` aborts or the loop is left. */
export function startReply(
  engine: Engine,
  model: TextModel,
  request: ReplyRequest,
  signal: AbortSignal,
): AsyncIterable<ReplyEvent> {
  const { prompt, minTokens, sampling } = request;
  checkTokenIds(
    sampling.biases.map(({ token }) => token),
    model.vocabulary,
    "logit_bias",
  );
  const maxTokens = Math.min(request.maxTokens, model.contextTokens - prompt.length);
  if (maxTokens === 0) return emptyReply();
  const generate = {
    maxTokens,
    minTokens,
    endTokens: model.endTokens,
    ignoreEnd: request.ignoreEos,
    sampling: { ...sampling, seed: seedFor(request.seed) },
  };
  return spell(engine.submit({ prompt, generate }, signal), model, request);
}

async function* emptyReply(): AsyncGenerator<ReplyEvent> {
  yield { type: "finish", reason: "length", tokens: 0, cachedTokens: 0 };
}

async function* spell(
  events: AsyncIterable<JobEvent>,
  model: TextModel,
  request: ReplyRequest,
): AsyncGenerator<ReplyEvent> {
  const { tokenizer, endTokens } = model;
  const detokenizer = new Detokenizer(tokenizer, request.startsText);
  const stops = new StopWords(request.stop);
  let tokens = 0;
  for await (const event of events) {
    if (event.type !== "token") continue;
    tokens++;
    const { id, finish, cachedTokens } = event;
    const hidden = tokenizer.isSpecial(id) || endTokens.includes(id);
    let text = "";
    if (!hidden) text = stops.push(detokenizer.push(id));
    else if (finish !== "stop") text = stops.push(Buffer.from(tokenizer.bytesOf(id)).toString(), true);
    if (finish && !stops.stopped) text += stops.push(detokenizer.flush()) + stops.flush();
    yield { type: "text", text };

    const reason = stops.stopped ? "stop" : finish;
    if (!reason) continue;
    yield { type: "finish", reason, tokens, cachedTokens };
    return;
  }
}
