// A turn as Ollama's lines of JSON, or as the one object that they add up to.
import type { FastifyReply } from "fastify";
import type { Scored } from "../../engine/job.js";
import type { ServedModel } from "../../models/served-model.js";
import type { StartedTurn } from "../../text/assistant.js";
import { OLLAMA_ERRORS } from "../error-shapes.js";
import { failureOf } from "../errors.js";
import { randomId, Usage } from "../generation.js";
import { jsonOf, LazyList, RawJson, sendJson } from "../json-reply.js";
import { chatLogprob } from "../logprobs.js";
import { type Framing, onOneLine, sendEvents } from "../sse.js";
import type { CommonFields } from "./fields.js";

export const JSON_LINES = "application/x-ndjson";

/** What the model has said, in a line or in all. */
export interface Said {
  content: string;
  thinking?: string;
  tool_calls?: object[];
}

/** How a route writes what was said. */
export type Wording = (said: Said) => object;

interface Part {
  readonly said: Said;
  readonly scored?: readonly Scored[];
  /** The fields of the last line. */
  readonly ending?: object;
}

export function nanoseconds(ms: number): number {
  return Math.round(ms * 1e6);
}

export function lineOf(model: string, fields: object, ending?: object): object {
  return { model, created_at: new Date().toISOString(), ...fields, done: ending !== undefined, ...ending };
}

async function* partsOf(turn: StartedTurn["replies"][number], usage: Usage, reply: FastifyReply): AsyncGenerator<Part> {
  let firstTokenMs: number | undefined;
  let calls = 0;
  const scored: Scored[] = [];
  for await (const event of turn) {
    firstTokenMs ??= reply.elapsedTime;
    if (event.type === "token" && event.token) scored.push(event.token);
    else if (event.type === "content") yield { said: { content: event.text }, scored: scored.splice(0) };
    else if (event.type === "reasoning") yield { said: { content: "", thinking: event.text } };
    else if (event.type === "call") {
      const called = { index: calls++, name: event.name, arguments: new RawJson(event.arguments) };
      yield { said: { content: "", tool_calls: [{ id: randomId("call_"), function: called }] } };
    } else if (event.type === "finish") {
      usage.add(event, 0);
      const totalMs = reply.elapsedTime;
      const ending = {
        done_reason: event.reason === "length" ? "length" : "stop",
        total_duration: nanoseconds(totalMs),
        load_duration: 0,
        prompt_eval_count: usage.promptTokens,
        prompt_eval_cached_count: usage.cachedTokens,
        prompt_eval_duration: nanoseconds(firstTokenMs),
        eval_count: usage.completionTokens,
        eval_duration: nanoseconds(totalMs - firstTokenMs),
      };
      yield { said: { content: "" }, scored, ending };
    }
  }
}

async function wholeOf(parts: AsyncIterable<Part>): Promise<Part> {
  const said: Said = { content: "" };
  const scored: Scored[] = [];
  let ending: object | undefined;
  for await (const part of parts) {
    const { content, thinking, tool_calls } = part.said;
    said.content += content;
    if (thinking) said.thinking = (said.thinking ?? "") + thinking;
    if (tool_calls) said.tool_calls = [...(said.tool_calls ?? []), ...tool_calls];
    for (const token of part.scored ?? []) scored.push(token);
    ending = part.ending;
  }
  return { said, scored, ending };
}

export async function sendTurn(
  reply: FastifyReply,
  served: ServedModel,
  body: CommonFields,
  { promptTokens, replies }: StartedTurn,
  wording: Wording,
): Promise<void> {
  const usage = new Usage(promptTokens, 1);
  reply.request.usage = usage;
  function line({ said, scored = [], ending }: Part): object {
    const logprobs = scored.length > 0 && new LazyList(scored, (token) => chatLogprob(served.text.tokenizer, token));
    return lineOf(body.model || served.name, { ...wording(said), ...(logprobs && { logprobs }) }, ending);
  }
  const parts = partsOf(replies[0], usage, reply);
  if (body.stream === false) return sendJson(reply, line(await wholeOf(parts)));
  const text = (value: object): string => `${onOneLine(jsonOf(value))}\n`;
  const framing: Framing<Part> = {
    contentType: JSON_LINES,
    event: (part) => text(line(part)),
    keepAlive: () => text(line({ said: { content: "" } })),
    end: "",
    failure: (error) => text(OLLAMA_ERRORS.bodyOf(failureOf(error))),
  };
  return sendEvents(reply, parts, framing);
}
