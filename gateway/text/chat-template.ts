import { Template } from "@huggingface/jinja";
import { invalid, messageOf } from "../../shared/errors.js";
import { THINK_END, THINK_START } from "./reasoning.js";
import type { TextModel } from "./text-model.js";
import { HERMES, idForTemplate, nativeFormatOf, type ToolFormat } from "./tools/formats.js";
import { withGenericTools } from "./tools/generic.js";
import type { Call } from "./tools/parser.js";

export interface ChatMessage {
  readonly role: "system" | "developer" | "user" | "assistant" | "tool";
  readonly content: string;
  readonly name?: string;
  readonly reasoning?: string;
  readonly calls?: readonly (Call & { readonly id: string })[];
  /** The call that a tool message answers. */
  readonly callId?: string;
}

/** As OpenAI's clients write one, which is also how templates expect it. */
export interface Tool {
  readonly type: "function";
  readonly function: {
    readonly name: string;
    readonly description?: string;
    readonly parameters?: Record<string, unknown>;
    readonly strict?: boolean;
  };
}

export interface Chat {
  readonly messages: readonly ChatMessage[];
  readonly tools?: readonly Tool[];
  /** Go on from the last message, an assistant's, instead of starting a new turn. */
  readonly continueLast: boolean;
  /** Absent when the client did not say. */
  readonly thinking?: boolean;
  readonly variables?: Readonly<Record<string, unknown>>;
}

/** Plain data but for `shield`, so that a worker thread can have one. */
export interface TemplateModel extends Pick<TextModel, "chatTemplate" | "toolTemplate" | "specialTokens"> {
  readonly tokenizer: Pick<TextModel["tokenizer"], "shield">;
}

/** Marks where a continued message ends, whatever the template does to its text. */
const CONTINUE_MARK = "\uFDD2continue\uFDD2";
const MAX_ARGUMENT_DEPTH = 64;

/** Templates expect an object, and write it out themselves. */
function argumentsForTemplate(json: string): unknown {
  try {
    return JSON.parse(json || "{}");
  } catch {
    return json;
  }
}

/** Some templates, such as Mistral's first ones, raise on a system message. Its text then opens the user's. */
function withSystemFallback(
  turns: readonly { role: string; content: string }[],
  render: (turns: readonly object[]) => string,
): string {
  try {
    return render(turns);
  } catch (error) {
    const [system, user, ...rest] = turns;
    if (system?.role !== "system" || user?.role !== "user") throw error;
    return render([{ ...user, content: `${system.content}\n\n${user.content}` }, ...rest]);
  }
}

export class ChatTemplate {
  private readonly parsed = new Map<string, Template>();

  constructor(private readonly model: TemplateModel) {}

  /** Whether replies may begin with a think block. */
  get reasons(): boolean {
    return this.model.chatTemplate?.includes(THINK_END) ?? false;
  }

  get toolFormat(): ToolFormat {
    return nativeFormatOf(this.model.toolTemplate ?? "") ?? HERMES;
  }

  /** `thinking` says that the prompt ends inside a think block. Under a grammar, a reply cannot open one by itself. */
  prompt(chat: Chat, constrained: boolean): { text: string; thinking: boolean } {
    let text = this.render(chat);
    const endsWith = (tag: string): boolean => this.reasons && text.trimEnd().endsWith(tag);
    // Some templates open a block whatever they are told. Their models think unless the client turns that off.
    const wanted = Boolean(chat.variables?.enable_thinking ?? chat.thinking ?? endsWith(THINK_START));
    if (!wanted && endsWith(THINK_START) && !chat.continueLast) text += `\n${THINK_END}\n\n`;
    if (wanted && constrained && this.reasons && !endsWith(THINK_START) && !endsWith(THINK_END))
      text += `${THINK_START}\n`;
    return { text, thinking: endsWith(THINK_START) };
  }

  /** The prompt, with everything that the client wrote shielded from being read as special tokens. */
  render({ messages, tools = [], continueLast, thinking, variables }: Chat): string {
    const source = tools.length > 0 ? this.model.toolTemplate : this.model.chatTemplate;
    if (source === undefined) {
      const message =
        "This model has no chat template. Start the server with --chat-template FILE, or use /v1/completions.";
      throw invalid(message, { param: "messages", code: "no_chat_template" });
    }
    const native = nativeFormatOf(source);
    const knowsDeveloper = /["']developer["']/.test(source);
    const turns = (native ? messages : withGenericTools(messages, tools)).map((message, index, all) => ({
      role: message.role === "developer" && !knowsDeveloper ? "system" : message.role,
      content: continueLast && index === all.length - 1 ? message.content + CONTINUE_MARK : message.content,
      name: message.name,
      reasoning_content: message.reasoning,
      tool_call_id: message.callId && idForTemplate(native, message.callId),
      tool_calls: message.calls?.map((call) => ({
        id: idForTemplate(native, call.id),
        type: "function",
        function: { name: call.name, arguments: argumentsForTemplate(call.arguments) },
      })),
    }));
    let text: string;
    try {
      const template = this.parsed.get(source) ?? new Template(source);
      this.parsed.set(source, template);
      text = withSystemFallback(turns, (messages) =>
        template.render({
          enable_thinking: thinking ?? false,
          ...this.shieldAll({ ...variables, messages, tools: native && tools.length > 0 ? tools : null }, 0),
          ...this.model.specialTokens,
          add_generation_prompt: !continueLast,
        }),
      );
    } catch (error) {
      throw invalid(`The model's chat template refused these messages: ${messageOf(error)}`, { param: "messages" });
    }
    if (!continueLast) return text;
    if (!text.includes(CONTINUE_MARK))
      throw invalid("The model's chat template cannot continue a message.", { param: "messages" });
    return text.slice(0, text.lastIndexOf(CONTINUE_MARK));
  }

  private shieldAll(record: object, depth: number): Record<string, unknown> {
    const { tokenizer } = this.model;
    const shield = (value: unknown, level: number): unknown => {
      if (level > MAX_ARGUMENT_DEPTH) throw new Error(`a value is nested more than ${MAX_ARGUMENT_DEPTH} levels deep`);
      if (typeof value === "string") return tokenizer.shield(value);
      if (Array.isArray(value)) return value.map((item) => shield(item, level + 1));
      return typeof value === "object" && value !== null ? this.shieldAll(value, level + 1) : value;
    };
    const present = Object.entries(record).filter(([, value]) => value !== undefined);
    return Object.fromEntries(present.map(([key, value]) => [tokenizer.shield(key), shield(value, depth)]));
  }
}
