// A turn as the Messages API's sequence of events, and as the message that they add up to.
import type { Finish } from "../../text/reply.js";
import type { TurnEvent } from "../../text/turn-parser.js";
import { randomId, type Usage } from "../generation.js";
import { RawJson } from "../json-reply.js";
import type { MessagesBody } from "./request.js";
import { signatureFor } from "./signature.js";

export interface MessageEvent {
  readonly type: string;
  readonly [field: string]: unknown;
}

const STOP_REASONS = { stop: "end_turn", length: "max_tokens", tool_calls: "tool_use" };

export class MessageBuilder {
  private readonly id = randomId("msg_");
  private readonly content: object[] = [];
  private readonly hidesThinking: boolean;
  private open: { kind: "content" | "reasoning"; text: string } | undefined;
  private callId = "";
  private ending: object = { stop_reason: null, stop_sequence: null };

  constructor(
    private readonly model: string,
    private readonly body: MessagesBody,
    private readonly usage: Usage,
  ) {
    this.hidesThinking = body.thinking?.display === "omitted";
  }

  /** As far as it has come. */
  get message(): object {
    const { id, model, content, ending } = this;
    return { id, type: "message", role: "assistant", model, content: [...content], ...ending, usage: this.tokens };
  }

  async *events(turn: AsyncIterable<TurnEvent>): AsyncGenerator<MessageEvent> {
    yield { type: "message_start", message: this.message };
    for await (const event of turn) {
      if (event.type === "content" || event.type === "reasoning") yield* this.text(event.type, event.text);
      else if (event.type === "call_start") yield* this.startCall(event.name);
      else if (event.type === "call_delta") yield this.delta({ type: "input_json_delta", partial_json: event.text });
      else if (event.type === "call")
        yield this.stop({ type: "tool_use", id: this.callId, name: event.name, input: new RawJson(event.arguments) });
      else if (event.type === "finish") yield* this.finish(event);
    }
  }

  /** The cached share of the prompt is known only at the end. */
  private get tokens(): object {
    const { promptTokens, cachedTokens, completionTokens } = this.usage;
    return {
      input_tokens: promptTokens - cachedTokens,
      cache_creation_input_tokens: 0,
      cache_read_input_tokens: cachedTokens,
      output_tokens: completionTokens,
    };
  }

  private start(block: object): MessageEvent {
    return { type: "content_block_start", index: this.content.length, content_block: block };
  }

  private delta(delta: object): MessageEvent {
    return { type: "content_block_delta", index: this.content.length, delta };
  }

  private stop(block: object): MessageEvent {
    return { type: "content_block_stop", index: this.content.push(block) - 1 };
  }

  private *text(kind: "content" | "reasoning", text: string): Generator<MessageEvent> {
    if (this.open?.kind !== kind) {
      yield* this.closeText();
      this.open = { kind, text: "" };
      yield this.start(
        kind === "content" ? { type: "text", text: "" } : { type: "thinking", thinking: "", signature: "" },
      );
    }
    this.open.text += text;
    if (kind === "content") yield this.delta({ type: "text_delta", text });
    else if (!this.hidesThinking) yield this.delta({ type: "thinking_delta", thinking: text });
  }

  private *closeText(): Generator<MessageEvent> {
    const { open, hidesThinking } = this;
    this.open = undefined;
    if (open?.kind === "content") yield this.stop({ type: "text", text: open.text });
    if (open?.kind !== "reasoning") return;
    const signature = signatureFor(hidesThinking ? open.text : undefined);
    yield this.delta({ type: "signature_delta", signature });
    yield this.stop({ type: "thinking", thinking: hidesThinking ? "" : open.text, signature });
  }

  private *startCall(name: string): Generator<MessageEvent> {
    yield* this.closeText();
    this.callId = randomId("toolu_");
    yield this.start({ type: "tool_use", id: this.callId, name, input: {} });
  }

  private *finish(finish: Finish): Generator<MessageEvent> {
    yield* this.closeText();
    this.usage.add(finish, 0);
    const stop = this.body.stop_sequences?.find((each) => finish.reason === "stop" && each === finish.stop);
    this.ending = { stop_reason: stop ? "stop_sequence" : STOP_REASONS[finish.reason], stop_sequence: stop ?? null };
    yield { type: "message_delta", delta: this.ending, usage: this.tokens };
    yield { type: "message_stop" };
  }
}
