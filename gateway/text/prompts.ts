// From what a client sent to token ids that fit the context.
import { invalid, type RingletError } from "../../shared/errors.js";
import { sum } from "../../shared/sum.js";
import { MAX_SHIELD_GROWTH } from "../../shared/text/shield.js";
import { checkTokenIds } from "../../shared/wire/tensor.js";
import type { MediaSpan } from "../engine/job.js";
import type { Picture } from "../pictures/picture-encoder.js";
import type { Chat } from "./chat.js";
import { ChatTemplate, type Rendered } from "./chat-template.js";
import { ContextOverflow } from "./context-overflow.js";
import { exchangeOf } from "./exchange.js";
import type { RenderPool } from "./render-pool.js";
import type { TemplateSource } from "./render-worker.js";
import type { TextModel } from "./text-model.js";

type Field = "prompt" | "messages";

/** Before the prefix, before the suffix, and before the middle: Qwen, StarCoder, DeepSeek and Code Llama. */
const FILL_MARKERS = [
  ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"],
  ["<fim_prefix>", "<fim_suffix>", "<fim_middle>"],
  ["<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"],
  ["▁<PRE>", "▁<SUF>", "▁<MID>"],
];
const FILL_ENDINGS = ["<|endoftext|>", "<|fim_pad|>", "<|file_sep|>", "<file_sep>", "▁<EOT>"];

/**
 * A chat within both of these is quick, so it is rendered at once and never waits for a long one. Its parts are its
 * messages, calls and tools.
 */
const SHORT_CHAT = { parts: 32, characters: 16_384 };

export interface ChatPrompt {
  readonly ids: readonly number[];
  /** It ends inside a thought. */
  readonly thinking: boolean;
  /** In the prompt's order, which need not be the request's. */
  readonly pictures: readonly Picture[];
  /** Where each of their tiles goes. */
  readonly tiles: readonly Omit<MediaSpan, "key" | "features">[];
}

export class Prompts {
  readonly template: ChatTemplate;
  private readonly source: TemplateSource;

  constructor(
    private readonly model: TextModel,
    private readonly renderPool: RenderPool,
  ) {
    const { chatTemplate, toolTemplate, specialTokens, markerTokens, tokenizer, pictureText } = model;
    const plain = { chatTemplate, toolTemplate, specialTokens, markerTokens, pictureMarker: pictureText?.marker };
    this.template = new ChatTemplate({ ...plain, tokenizer });
    this.source = { ...plain, shieldRules: tokenizer.shieldRules };
  }

  close(): void {
    this.renderPool.release(this.source);
  }

  /** Undefined for a model that cannot fill in a middle. */
  get fillMarkers(): readonly string[] | undefined {
    return FILL_MARKERS.find((set) => set.every((marker) => this.model.tokenizer.idOf(marker) !== undefined));
  }

  /** Tokens that end a filled-in middle, besides the model's own end tokens. */
  get fillEndTokens(): number[] {
    return FILL_ENDINGS.flatMap((spelling) => this.model.tokenizer.idOf(spelling) ?? []);
  }

  /** Adds no second BOS to a text that has one. */
  async encode(text: string, addSpecialTokens: boolean, signal?: AbortSignal): Promise<number[]> {
    const { tokenizer, specialTokens, textPrefix } = this.model;
    const adds = addSpecialTokens && !(specialTokens.bos_token && text.startsWith(specialTokens.bos_token));
    if (!adds || !textPrefix) return tokenizer.encode(text, adds, signal);
    return textPrefix.concat(await tokenizer.encode(text, false, signal));
  }

  /** Token ids are used exactly as given. `replyTokens` is what the client asked for, or Infinity. */
  async completion(
    prompt: string | readonly number[],
    replyTokens: number,
    suffix = "",
    signal?: AbortSignal,
  ): Promise<readonly number[]> {
    if (typeof prompt !== "string" && !suffix) return this.fitting(prompt, "prompt", replyTokens);
    if (typeof prompt !== "string") throw invalid("'suffix' needs a prompt that is text.", { param: "suffix" });
    const text = suffix ? this.fillInTheMiddle(prompt, suffix) : prompt;
    this.checkLength(Buffer.byteLength(text), "prompt", replyTokens);
    const ids = await this.encode(text, true, signal);
    const { separatorToken } = this.model;
    return this.fitting(
      ids.length === 0 && separatorToken !== undefined ? [separatorToken] : ids,
      "prompt",
      replyTokens,
    );
  }

  /** `given` are the pictures that the chat's marks stand for. Their grids say whether it fits, so none is decoded. */
  async chat(
    chat: Chat,
    replyTokens: number,
    constrained = false,
    signal?: AbortSignal,
    given: readonly Picture[] = [],
  ): Promise<ChatPrompt> {
    const { chatAddsSpecials, pictureText } = this.model;
    const encode = async (text: string): Promise<readonly number[]> =>
      this.fitting(await this.encode(text, chatAddsSpecials, signal), "messages", replyTokens);
    this.checkLength(sum(chat.messages.map(({ content }) => Buffer.byteLength(content))), "messages", replyTokens);
    const { text, thinking, pictures: order } = await this.render(chat, constrained, signal);
    this.checkLength(text.length / MAX_SHIELD_GROWTH, "messages", replyTokens);
    if (!order || !pictureText) return { ids: await encode(text), thinking, pictures: [], tiles: [] };

    const pictures = order.map((index) => given[index]);
    const grids = pictures.map(({ grid }) => grid);
    const ids = await encode(pictureText.expand(text, grids));
    return { ids, thinking, pictures, tiles: pictureText.tilesIn(ids, grids) };
  }

  /** A chat whose last message is the assistant's: the prompt that it answers, and then what the model would write. */
  async exchange(whole: Chat, signal?: AbortSignal): Promise<{ ids: readonly number[]; promptTokens: number }> {
    const { chatAddsSpecials, chatEndTokens } = this.model;
    this.checkLength(sum(whole.messages.map(({ content }) => Buffer.byteLength(content))), "messages", 0);
    const { prompt, reply } = await exchangeOf(
      whole,
      this.template.reasoningFormat,
      (chat) => this.render(chat, false, signal),
      (text) => this.model.tokenizer.shield(text),
    );
    const promptIds = await this.encode(prompt, chatAddsSpecials, signal);
    const ids = await this.encode(prompt + reply, chatAddsSpecials, signal);
    // The prompt's last token may merge with the reply's first.
    const promptTokens = ids.findIndex((id, at) => id !== promptIds[at]);
    const end = ids.findLastIndex((id) => chatEndTokens.includes(id));
    if (promptTokens < 1) throw invalid("the chat template writes nothing for this turn, or nothing before it");
    // Some templates end a turn only by starting the next.
    return { ids: end >= promptTokens ? ids.slice(0, end + 1) : ids.concat(chatEndTokens.slice(0, 1)), promptTokens };
  }

  private async render(chat: Chat, constrained: boolean, signal?: AbortSignal): Promise<Rendered> {
    // Quicker to send than a structured clone, and it measures the chat too.
    const json = JSON.stringify(chat);
    const parts = (chat.tools?.length ?? 0) + sum(chat.messages.map(({ calls }) => 1 + (calls?.length ?? 0)));
    if (parts <= SHORT_CHAT.parts && json.length <= SHORT_CHAT.characters)
      return this.template.prompt(chat, constrained);
    return this.renderPool.render(this.source, json, constrained, signal);
  }

  private fillInTheMiddle(prefix: string, suffix: string): string {
    const markers = this.fillMarkers;
    if (!markers) {
      throw invalid("'suffix' needs a model with fill-in-the-middle tokens, and this one has none.", {
        param: "suffix",
        code: "unsupported_parameter",
      });
    }
    return markers[0] + prefix + markers[1] + suffix + markers[2];
  }

  /** Encoding megabytes takes seconds, so text that cannot fit however it is cut is refused first. */
  private checkLength(bytes: number, field: Field, replyTokens: number): void {
    const fewestTokens = Math.ceil(bytes / this.model.tokenizer.maxTokenBytes);
    if (fewestTokens > this.model.contextTokens) throw this.overflow(fewestTokens, field, replyTokens);
  }

  private fitting(ids: readonly number[], field: Field, replyTokens: number): readonly number[] {
    if (ids.length === 0) throw invalid(`'${field}' must not be empty.`, { param: field, code: "invalid_value" });
    if (ids.length + Math.min(1, replyTokens) > this.model.contextTokens)
      throw this.overflow(ids.length, field, replyTokens);
    checkTokenIds(ids, this.model.vocabulary, field);
    return ids;
  }

  private overflow(promptTokens: number, field: Field, askedTokens: number): RingletError {
    // With no limit from the client, only a prompt that fills the context exactly needs its reply counted.
    const replyTokens = Number.isFinite(askedTokens) ? askedTokens : Number(promptTokens === this.model.contextTokens);
    return new ContextOverflow(this.model.contextTokens, promptTokens, replyTokens, field);
  }
}
