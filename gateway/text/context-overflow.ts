import { RingletError } from "../../shared/errors.js";

export class ContextOverflow extends RingletError {
  /** `replyTokens` is what the client asked for. Clients match the sentence and read its numbers. */
  constructor(
    readonly contextTokens: number,
    readonly promptTokens: number,
    replyTokens: number,
    param?: string,
  ) {
    const message =
      `This model's maximum context length is ${contextTokens} tokens. However, you requested ` +
      `${promptTokens + replyTokens} tokens (${promptTokens} in the messages, ${replyTokens} in the completion).`;
    super("invalid", message, { param, code: "context_length_exceeded" });
  }
}
