// From what a client sent to token ids that fit the context.
import { invalid, type RingletError } from "../../shared/errors.js";
import { checkTokenIds } from "../../shared/wire/tensor.js";
import { type Chat, ChatTemplate } from "./chat-template.js";
import type { TextModel } from "./text-model.js";

type Field = "prompt" | "messages";

export class Prompts {
  private readonly template: ChatTemplate;

  constructor(private readonly model: TextModel) {
    this.template = new ChatTemplate(model);
  }

  /** Token ids are used exactly as given. `replyTokens` is what the client asked for, and only words the error. */
  async completion(prompt: string | readonly number[], replyTokens: number): Promise<readonly number[]> {
    if (typeof prompt !== "string") return this.fitting(prompt, "prompt", replyTokens);
    const { tokenizer, specialTokens, separatorToken } = this.model;
    this.checkLength(prompt, "prompt", replyTokens);
    const ids = await tokenizer.encode(
      prompt,
      !(specialTokens.bos_token && prompt.startsWith(specialTokens.bos_token)),
    );
    return this.fitting(
      ids.length === 0 && separatorToken !== undefined ? [separatorToken] : ids,
      "prompt",
      replyTokens,
    );
  }

  async chat(chat: Chat, replyTokens: number): Promise<readonly number[]> {
    const { tokenizer } = this.model;
    this.checkLength(chat.messages.map(({ content }) => content).join(""), "messages", replyTokens);
    const text = this.template.render(chat);
    this.checkLength(tokenizer.unshield(text), "messages", replyTokens);
    return this.fitting(await tokenizer.encodeShielded(text), "messages", replyTokens);
  }

  /** Encoding megabytes takes seconds, so text that cannot fit however it is cut is refused first. */
  private checkLength(text: string, field: Field, replyTokens: number): void {
    const fewestTokens = Math.ceil(Buffer.byteLength(text) / this.model.tokenizer.maxTokenBytes);
    if (fewestTokens > this.model.contextTokens) throw this.overflow(fewestTokens, field, replyTokens);
  }

  private fitting(ids: readonly number[], field: Field, replyTokens: number): readonly number[] {
    if (ids.length === 0) throw invalid(`'${field}' must not be empty.`, { param: field, code: "invalid_value" });
    if (ids.length + Math.min(1, replyTokens) > this.model.contextTokens)
      throw this.overflow(ids.length, field, replyTokens);
    checkTokenIds(ids, this.model.vocabulary, field);
    return ids;
  }

  /** Clients match this sentence and read its numbers. */
  private overflow(promptTokens: number, field: Field, replyTokens: number): RingletError {
    const message =
      `This model's maximum context length is ${this.model.contextTokens} tokens. However, you requested ` +
      `${promptTokens + replyTokens} tokens (${promptTokens} in the messages, ${replyTokens} in the completion).`;
    return invalid(message, { param: field, code: "context_length_exceeded" });
  }
}
