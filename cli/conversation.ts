// A chat at the terminal.
import type { FullClient } from "../client/full-client.js";
import type { ChatInput, Message, PartsMessage, QueryOptions } from "../client/types.js";
import { invalid, messageOf, RingletError } from "../shared/errors.js";
import { counted } from "../shared/format.js";
import { MAX_PICTURES } from "../shared/pictures/limits.js";
import { expandHome } from "./expand-home.js";
import { MessageInput } from "./message-input.js";
import { readPictureFile } from "./picture-file.js";
import { Terminal } from "./terminal.js";

const HELP =
  "/new starts again, Ctrl-C stops a reply, and /exit or Ctrl-D leaves. End a line with \\ to go on in the next.";
const PICTURE_HELP = "/image FILE attaches a picture to the next message.";

export interface ConversationSettings {
  readonly options: QueryOptions;
  readonly system: string | undefined;
  /** For the first message. */
  readonly pictures: readonly Uint8Array[];
  /** Why the model takes no pictures, if it does not. */
  readonly pictureRefusal: string | undefined;
}

/** A model must not be able to send the terminal commands. */
function printable(text: string): string {
  return text.replace(/[^\P{Cc}\n\t]/gu, "");
}

/** A terminal quotes or escapes the name of a file that is dropped on it, and no shell is here to undo that. */
function pathIn(typed: string): string {
  const quoted = /^(["'])(.*)\1$/.exec(typed)?.[2];
  const path = quoted ?? (process.platform === "win32" ? typed : typed.replace(/\\(.)/g, "$1"));
  return expandHome(path);
}

/** Models are trained with a message's pictures before its text. */
function messageWith(text: string, pictures: readonly Uint8Array[]): Message | PartsMessage {
  if (pictures.length === 0) return { role: "user", content: text };
  const images = pictures.map((image) => ({ type: "image", image }) as const);
  return { role: "user", content: text === "" ? images : [...images, { type: "text", text }] };
}

export class Conversation {
  private turns: (Message | PartsMessage)[] = [];
  /** For the next message. */
  private pictures: Uint8Array[];

  constructor(
    private readonly client: FullClient,
    private readonly settings: ConversationSettings,
  ) {
    this.pictures = [...settings.pictures];
  }

  /** Prints the reply as it comes, and returns a line about its speed. What was said before an abort is kept. */
  async answer(content: string, signal?: AbortSignal): Promise<string> {
    const { options, system } = this.settings;
    const startedMs = performance.now();
    const pictures = this.pictures.splice(0);
    const asked = [...this.turns, messageWith(content, pictures)];
    let firstMs: number | undefined;
    let said = "";
    const print = async (input: ChatInput): Promise<string> => {
      const pieces = this.client.stream(input, { ...options, signal });
      let next = await pieces.next();
      for (; !next.done; next = await pieces.next()) {
        firstMs ??= performance.now();
        said += next.value;
        process.stdout.write(printable(next.value));
      }
      const { completionTokens, finishReason } = next.value;
      const seconds = (performance.now() - (firstMs ?? startedMs)) / 1000;
      const rate = completionTokens > 1 ? `, ${((completionTokens - 1) / seconds).toFixed(1)} a second` : "";
      const wait = firstMs === undefined ? "" : `, the first after ${((firstMs - startedMs) / 1000).toFixed(2)} s`;
      return `${counted(completionTokens, "token")}${rate}${wait}${finishReason === "length" ? "; cut at the limit" : ""}`;
    };
    try {
      const summary = await print(system ? [{ role: "system", content: system }, ...asked] : asked).catch(
        // A base model cannot chat, but it can continue a text.
        (error) =>
          error instanceof RingletError && error.code === "no_chat_template" && pictures.length === 0
            ? print(content)
            : Promise.reject(error),
      );
      this.turns = [...asked, { role: "assistant", content: said }];
      return summary;
    } catch (error) {
      if (!signal?.aborted) throw error;
      if (said) this.turns = [...asked, { role: "assistant", content: said }];
      return "stopped";
    } finally {
      if (said) process.stdout.write("\n");
    }
  }

  async run(): Promise<void> {
    const terminal = new Terminal();
    const help = this.settings.pictureRefusal ? [HELP] : [HELP, PICTURE_HELP];
    let replying: AbortController | undefined;
    const input = new MessageInput(process.stdin, process.stdout, () => {
      replying?.abort();
      return replying !== undefined;
    });
    terminal.say(`Chatting with ${this.client.model}`, ...help, "");
    if (this.pictures.length > 0) terminal.say(`[${this.describePictures()}]`);
    for (let text = await input.next(); text !== undefined; text = await input.next()) {
      const command = /^\/(\w+|\?)$/.exec(text.trim())?.[1];
      const file = /^\/image +(.+)$/.exec(text.trim())?.[1];
      if (command && ["exit", "quit", "bye"].includes(command)) break;
      if (command === "new") [this.turns, this.pictures] = [[], []];
      else if (command) terminal.say(...help);
      else if (file) terminal.say(`[${await this.attach(pathIn(file)).catch(messageOf)}]`);
      else if (text.trim()) {
        replying = new AbortController();
        const { turns } = this;
        const hadPictures = this.pictures.length > 0;
        terminal.say(`[${await this.answer(text, replying.signal).catch(explain)}]`);
        // A picture may be why it failed, so none is kept for the next try.
        if (hadPictures && this.turns === turns) terminal.say("[That message's pictures are no longer attached]");
        terminal.say("");
        replying = undefined;
      }
    }
    input.close();
  }

  private async attach(path: string): Promise<string> {
    if (this.settings.pictureRefusal) throw invalid(this.settings.pictureRefusal);
    const sent = this.turns.flatMap(({ content }) =>
      typeof content === "string" ? [] : content.filter(({ type }) => type === "image"),
    );
    if (sent.length + this.pictures.length >= MAX_PICTURES)
      throw invalid(`a conversation can have ${MAX_PICTURES} pictures; type /new to start again`);
    this.pictures.push(await readPictureFile(path));
    return this.describePictures();
  }

  private describePictures(): string {
    return `${counted(this.pictures.length, "picture")} will go with the next message`;
  }
}

function explain(error: unknown): string {
  const full = error instanceof RingletError && error.code === "context_length_exceeded";
  return `${messageOf(error)}${full ? " Type /new to start again." : ""}`;
}
