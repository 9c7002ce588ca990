import { Template } from "@huggingface/jinja";
import { invalid, messageOf } from "../../shared/errors.js";
import type { TextModel } from "./text-model.js";

export interface ChatMessage {
  readonly role: "system" | "developer" | "user" | "assistant" | "tool";
  readonly content: string;
  readonly name?: string;
}

export interface Chat {
  readonly messages: readonly ChatMessage[];
  /** Go on from the last message, an assistant's, instead of starting a new turn. */
  readonly continueLast: boolean;
  readonly thinking: boolean;
  readonly variables?: Readonly<Record<string, unknown>>;
}

/** Marks where a continued message ends, whatever the template does to its text. */
const CONTINUE_MARK = "\uFDD2continue\uFDD2";

export class ChatTemplate {
  private template: Template | undefined;

  constructor(private readonly model: TextModel) {}

  /** The prompt, with everything that the client wrote shielded from being read as special tokens. */
  render({ messages, continueLast, thinking, variables }: Chat): string {
    const source = this.model.chatTemplate;
    if (source === undefined) {
      throw invalid("This model has no chat template; use /v1/completions.", { param: "messages" });
    }
    const knowsDeveloper = /["']developer["']/.test(source);
    const turns = messages.map((message, index) => ({
      ...message,
      role: message.role === "developer" && !knowsDeveloper ? "system" : message.role,
      content: continueLast && index === messages.length - 1 ? message.content + CONTINUE_MARK : message.content,
    }));
    let text: string;
    try {
      this.template ??= new Template(source);
      text = this.template.render({
        enable_thinking: thinking,
        ...this.shieldAll({ ...variables, messages: turns }),
        ...this.model.specialTokens,
        add_generation_prompt: !continueLast,
      });
    } catch (error) {
      throw invalid(`The model's chat template refused these messages: ${messageOf(error)}`, { param: "messages" });
    }
    if (!continueLast) return text;
    if (!text.includes(CONTINUE_MARK))
      throw invalid("The model's chat template cannot continue a message.", { param: "messages" });
    return text.slice(0, text.lastIndexOf(CONTINUE_MARK));
  }

  private shieldAll(record: object): Record<string, unknown> {
    const { tokenizer } = this.model;
    const shield = (value: unknown): unknown => {
      if (typeof value === "string") return tokenizer.shield(value);
      if (Array.isArray(value)) return value.map(shield);
      return typeof value === "object" && value !== null ? this.shieldAll(value) : value;
    };
    const present = Object.entries(record).filter(([, value]) => value !== undefined);
    return Object.fromEntries(present.map(([key, value]) => [tokenizer.shield(key), shield(value)]));
  }
}
