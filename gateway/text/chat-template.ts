import { invalid, messageOf } from "../../shared/errors.js";
import { type Chat, type ChatMessage, picturesIn, type Tool } from "./chat.js";
import { THINK_END, THINK_START } from "./reasoning.js";
import { Jinja } from "./template/jinja.js";
import { type ParsedTemplate, renderMessages, type TemplateModel } from "./template/messages.js";
import { takesOnlyParts, writesPictures } from "./template/parts.js";
import { repaired } from "./template/repairs.js";
import { formatOf, GENERIC, type ToolFormat } from "./tools/formats.js";
import { withGenericTools } from "./tools/generic.js";
import { isObject } from "./tools/json-calls.js";
import { inCallOrder } from "./tools/results.js";

export interface Rendered {
  readonly text: string;
  /** The text ends inside a think block. */
  readonly thinking: boolean;
  /** The index of the picture that each marker in the text is for. Absent when the chat has none. */
  readonly pictures?: readonly number[];
}

type Written = Omit<Rendered, "thinking">;

/** Marks where a continued message ends, whatever the template does to its text. */
const CONTINUE_MARK = "\uFDD2continue\uFDD2";

/** The same tool, for a template such as Hermes 3's, which needs a description and parameters and no list of types. */
function plainer(tool: Tool): Tool {
  const { description = "", parameters = { type: "object" } } = tool.function;
  const properties = Object.entries(isObject(parameters.properties) ? parameters.properties : {}).map(
    ([name, schema]) =>
      isObject(schema) && Array.isArray(schema.type)
        ? [name, { anyOf: schema.type.map((type) => ({ type })), ...schema, type: undefined }]
        : [name, schema],
  );
  return {
    ...tool,
    function: {
      ...tool.function,
      description,
      parameters: { ...parameters, properties: Object.fromEntries(properties) },
    },
  };
}

export class ChatTemplate {
  /** Whether replies may begin with a think block. */
  readonly reasons: boolean;
  readonly toolFormat: ToolFormat;
  private readonly parsed = new Map<string, ParsedTemplate>();

  constructor(private readonly model: TemplateModel) {
    this.reasons = [THINK_START, THINK_END].some((tag) => model.chatTemplate?.includes(tag));
    this.toolFormat = formatOf(model.toolTemplate ?? "");
  }

  /**
   * Everything that the client wrote is shielded from being read as special tokens. Under a grammar, a reply cannot open
   * a think block by itself.
   */
  prompt(chat: Chat, constrained: boolean): Rendered {
    const written = chat.continueLast ? this.renderContinued(chat) : this.render(chat);
    let { text } = written;
    const endsWith = (tag: string): boolean => this.reasons && text.trimEnd().endsWith(tag);
    // Some templates open a block whatever they are told. Their models think unless the client turns that off.
    const wanted = Boolean(chat.variables?.enable_thinking ?? chat.thinking ?? endsWith(THINK_START));
    if (!wanted && endsWith(THINK_START) && !chat.continueLast) text += `\n${THINK_END}\n\n`;
    if (wanted && constrained && this.reasons && !endsWith(THINK_START) && !endsWith(THINK_END))
      text += `${THINK_START}\n`;
    return { ...written, text, thinking: endsWith(THINK_START) };
  }

  /** The tag that closes an assistant's message, such as `<|im_end|>`. */
  turnEnd(): string | undefined {
    const messages = [
      { role: "user", content: "Hi" },
      { role: "assistant", content: CONTINUE_MARK },
    ] as const;
    try {
      const after = this.render({ messages, continueLast: false }).text.split(CONTINUE_MARK)[1];
      return /^\s*(<[^\s<>]+>|\[[^\s[\]]+\])/.exec(after)?.[1];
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
    const native = [() => ({ messages, tools }), () => ({ messages, tools: tools.map(plainer) })];
    const generic = () => ({ messages: withGenericTools(messages, tools, this.toolFormat), tools: [] });
    let failure: unknown;
    for (const attempt of formatOf(source) === GENERIC ? [generic] : [...native, generic]) {
      try {
        return this.renderWhole(source, { ...chat, ...attempt() });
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
    };
  }

  private renderWhole(source: string, chat: Chat): Written {
    const template = this.parsed.get(source) ?? this.parse(source);
    this.parsed.set(source, template);
    const render = (chat: Chat): string => renderMessages(template, this.model, this.toolFormat, chat);
    const arranged = { ...chat, messages: repaired(chat, this.toolFormat, render) };
    const text = render(arranged);
    if (chat.continueLast && !text.includes(CONTINUE_MARK)) throw new Error("it cannot continue a message");
    return chat.pictureMark ? { text, pictures: picturesIn(arranged) } : { text };
  }
}
