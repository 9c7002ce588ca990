import { invalid, messageOf } from "../../shared/errors.js";
import { type Chat, type ChatMessage, picturesIn } from "./chat.js";
import { endingFor, endsInThought } from "./reasoning/ending.js";
import type { ReasoningFormat } from "./reasoning/format.js";
import { reasoningFormatOf } from "./reasoning/formats.js";
import { callShapeOf } from "./template/calls.js";
import { Jinja } from "./template/jinja.js";
import { type ParsedTemplate, renderMessages, type TemplateModel } from "./template/messages.js";
import { takesOnlyParts, writesPictures } from "./template/parts.js";
import { repaired } from "./template/repairs.js";
import type { ToolFormat } from "./tools/format.js";
import { GENERIC } from "./tools/formats/generic.js";
import { toolFormatOf } from "./tools/formats.js";
import { presentationsOf } from "./tools/presentations.js";
import { inCallOrder } from "./tools/results.js";

export interface Rendered {
  readonly text: string;
  /** The text ends inside a thought. */
  readonly thinking: boolean;
  /** The index of the picture that each marker in the text is for. Absent when the chat has none. */
  readonly pictures?: readonly number[];
}

type Written = Omit<Rendered, "thinking">;

/** Marks where a continued message ends, whatever the template does to its text. */
const CONTINUE_MARK = "\uFDD2continue\uFDD2";

export class ChatTemplate {
  /** Undefined when replies have no reasoning. */
  readonly reasoningFormat: ReasoningFormat | undefined;
  readonly toolFormat: ToolFormat;
  private readonly parsed = new Map<string, ParsedTemplate>();

  constructor(private readonly model: TemplateModel) {
    this.reasoningFormat = reasoningFormatOf(model.chatTemplate ?? "");
    this.toolFormat = toolFormatOf(model.toolTemplate ?? "", model.markerTokens);
  }

  /**
   * Everything that the client wrote is shielded from being read as special tokens. `constrained`: the reply will follow
   * a grammar.
   */
  prompt(chat: Chat, constrained: boolean): Rendered {
    const written = chat.continueLast ? this.renderContinued(chat) : this.render(chat);
    const format = this.reasoningFormat;
    if (!format) return { ...written, thinking: false };
    const text = written.text + endingFor(written.text, format, chat, constrained);
    return { ...written, text, thinking: endsInThought(text, format) };
  }

  /** The tag that closes an assistant's message, such as `<|im_end|>`. */
  turnEnd(): string | undefined {
    const messages = [
      { role: "user", content: "Hi" },
      { role: "assistant", content: CONTINUE_MARK },
    ] as const;
    try {
      const after = this.render({ messages, continueLast: false }).text.split(CONTINUE_MARK)[1];
      const tag = /^\s*(<[^\s<>]+>|\[[^\s[\]]+\])/.exec(after)?.[1];
      // In Harmony it closes the reasoning too, so it cannot end a reply.
      return tag === this.reasoningFormat?.end ? undefined : tag;
    } catch {
      // Completions work without a template, and a chat request reports what is wrong with it.
      return undefined;
    }
  }

  private renderContinued(chat: Chat): Written {
    const messages = chat.messages.map((message, index, all) =>
      index === all.length - 1 ? { ...message, content: message.content + CONTINUE_MARK } : message,
    );
    const { text, ...rest } = this.render({ ...chat, messages });
    return { ...rest, text: text.slice(0, text.lastIndexOf(CONTINUE_MARK)) };
  }

  /** The template shows tools and calls its own way if it can. If it cannot, they are written into the messages. */
  private render(chat: Chat): Written {
    const { tools = [] } = chat;
    const source = tools.length > 0 ? this.model.toolTemplate : this.model.chatTemplate;
    if (source === undefined) {
      const message =
        "This model has no chat template. Start the server with --chat-template FILE, or use /v1/completions.";
      throw invalid(message, { param: "messages", code: "no_chat_template" });
    }
    const knowsDeveloper = /["']developer["']/.test(source);
    const messages = inCallOrder(chat.messages).map(
      (message): ChatMessage =>
        message.role === "developer" && !knowsDeveloper ? { ...message, role: "system" } : message,
    );
    const isNative = toolFormatOf(source, this.model.markerTokens) !== GENERIC;
    let failure: unknown;
    for (const presentation of presentationsOf({ messages, tools }, this.toolFormat, isNative ? source : undefined)) {
      try {
        return this.renderWhole(source, { ...chat, ...presentation });
      } catch (error) {
        failure = error;
      }
    }
    throw invalid(`The model's chat template refused these messages: ${messageOf(failure)}`, { param: "messages" });
  }

  private parse(source: string): ParsedTemplate {
    const jinja = new Jinja(source);
    const { specialTokens, pictureMarker } = this.model;
    return {
      jinja,
      takesOnlyParts: takesOnlyParts(jinja, specialTokens),
      writesPictures: pictureMarker !== undefined && writesPictures(jinja, specialTokens, pictureMarker),
      callShape: callShapeOf(jinja, specialTokens),
      // DeepSeek's and Granite's templates have the shorter name.
      thinkingSwitch: source.includes("enable_thinking") ? "enable_thinking" : "thinking",
    };
  }

  private renderWhole(source: string, chat: Chat): Written {
    const template = this.parsed.get(source) ?? this.parse(source);
    this.parsed.set(source, template);
    const render = (chat: Chat): string => renderMessages(template, this.model, this, chat);
    const arranged = { ...chat, messages: repaired(chat, this.toolFormat, render) };
    const text = render(arranged);
    if (chat.continueLast && !text.includes(CONTINUE_MARK)) throw new Error("it cannot continue a message");
    return chat.pictureMark ? { text, pictures: picturesIn(arranged) } : { text };
  }
}
