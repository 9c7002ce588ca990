// A turn as the Responses API's sequence of events. The last one carries the whole response.

import type { Finish } from "../../text/reply.js";
import type { CallEvent } from "../../text/tools/call-stream.js";
import type { TurnEvent } from "../../text/turn-parser.js";
import { randomId, type Usage } from "../generation.js";
import { type CallItem, callItemFor } from "./calls.js";
import type { Toolbox } from "./tools.js";

export interface ResponseEvent {
  readonly type: string;
  readonly response?: object;
  readonly [field: string]: unknown;
}

const TEXT_ITEMS = {
  content: {
    prefix: "msg_",
    item: { type: "message", role: "assistant" },
    part: { type: "output_text", annotations: [], logprobs: [] },
  },
  reasoning: { prefix: "rs_", item: { type: "reasoning", summary: [] }, part: { type: "reasoning_text" } },
};

export class ResponseBuilder {
  private readonly output: object[] = [];
  private open: { kind: keyof typeof TEXT_ITEMS; id: string; text: string } | undefined;
  private openCall: CallItem | undefined;

  /** `base` has the response's id, and the settings that it echoes. */
  constructor(
    private readonly base: object,
    private readonly usage: Usage,
    private readonly toolbox: Toolbox,
  ) {}

  async *events(turn: AsyncIterable<TurnEvent>): AsyncGenerator<ResponseEvent> {
    for (const type of ["response.created", "response.in_progress"])
      yield { type, response: this.response("in_progress") };
    for await (const event of turn) {
      if (event.type === "finish") yield* this.finish(event);
      else if (event.type === "call_start" || event.type === "call_delta" || event.type === "call")
        yield* this.call(event);
      else if (event.type !== "token") yield* this.text(event.type, event.text);
    }
  }

  response(status: string, rest: object = {}): object {
    return {
      ...this.base,
      status,
      error: null,
      incomplete_details: null,
      output: [...this.output],
      usage: null,
      ...rest,
    };
  }

  private place(itemId: string): object {
    return { item_id: itemId, output_index: this.output.length };
  }

  private *text(kind: keyof typeof TEXT_ITEMS, delta: string): Generator<ResponseEvent> {
    const { prefix, item, part } = TEXT_ITEMS[kind];
    if (this.open?.kind !== kind) {
      yield* this.closeText("completed");
      const id = randomId(prefix);
      this.open = { kind, id, text: "" };
      yield {
        type: "response.output_item.added",
        output_index: this.output.length,
        item: { id, ...item, status: "in_progress", content: [] },
      };
      yield { type: "response.content_part.added", ...this.place(id), content_index: 0, part: { ...part, text: "" } };
    }
    this.open.text += delta;
    if (delta)
      yield { type: `response.${part.type}.delta`, ...this.place(this.open.id), content_index: 0, delta, logprobs: [] };
  }

  private *closeText(status: string): Generator<ResponseEvent> {
    if (!this.open) return;
    const { kind, id, text } = this.open;
    const { item, part } = TEXT_ITEMS[kind];
    this.open = undefined;
    yield { type: `response.${part.type}.done`, ...this.place(id), content_index: 0, text, logprobs: [] };
    yield { type: "response.content_part.done", ...this.place(id), content_index: 0, part: { ...part, text } };
    yield this.done({ id, ...item, status, content: [{ ...part, text }] });
  }

  private *call(event: CallEvent): Generator<ResponseEvent> {
    if (event.type === "call_start") {
      yield* this.closeText("completed");
      this.openCall = callItemFor(this.toolbox.calleeOf(event.name));
      yield { type: "response.output_item.added", output_index: this.output.length, item: this.openCall.opening };
      return;
    }
    const call = this.openCall;
    if (!call) throw new Error("a call has arguments but no start");
    const { events, item } =
      event.type === "call" ? call.close(event.arguments) : { events: call.delta(event.text), item: undefined };
    for (const each of events) yield { ...each, ...this.place(call.id) };
    if (item) yield this.done(item);
  }

  private done(item: object): ResponseEvent {
    return { type: "response.output_item.done", output_index: this.output.push(item) - 1, item };
  }

  private *finish(finish: Finish): Generator<ResponseEvent> {
    const { reason, tokens, cachedTokens, reasoningTokens = 0 } = finish;
    this.usage.add(finish, 0);
    const status = reason === "length" ? "incomplete" : "completed";
    if (!this.open && this.output.length === 0) yield* this.text("content", "");
    yield* this.closeText(status);
    const usage = {
      input_tokens: this.usage.promptTokens,
      input_tokens_details: { cached_tokens: cachedTokens },
      output_tokens: tokens,
      output_tokens_details: { reasoning_tokens: reasoningTokens },
      total_tokens: this.usage.promptTokens + tokens,
    };
    const incomplete_details = reason === "length" ? { reason: "max_output_tokens" } : null;
    yield { type: `response.${status}`, response: this.response(status, { usage, incomplete_details }) };
  }
}
