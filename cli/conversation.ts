// A chat at the terminal.
import type { Client, Message, QueryOptions } from "../client/types.js";
import { messageOf, RingletError } from "../shared/errors.js";
import { counted } from "../shared/format.js";
import { MessageInput } from "./message-input.js";
import { Terminal } from "./terminal.js";

const HELP =
  "/new starts again, Ctrl-C stops a reply, and /exit or Ctrl-D leaves. End a line with \\ to go on in the next.";

/** A model must not be able to send the terminal commands. */
function printable(text: string): string {
  return text.replace(/[^\P{Cc}\n\t]/gu, "");
}

export class Conversation {
  private turns: Message[] = [];

  constructor(
    private readonly client: Client,
    private readonly options: QueryOptions,
    private readonly system: string | undefined,
  ) {}

  /** Prints the reply as it comes, and returns a line about its speed. What was said before an abort is kept. */
  async answer(content: string, signal?: AbortSignal): Promise<string> {
    const startedMs = performance.now();
    const asked: Message[] = [...this.turns, { role: "user", content }];
    let firstMs: number | undefined;
    let said = "";
    const print = async (input: string | Message[]): Promise<string> => {
      const pieces = this.client.stream(input, { ...this.options, signal });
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
      const summary = await print(this.system ? [{ role: "system", content: this.system }, ...asked] : asked).catch(
        // A base model cannot chat, but it can continue a text.
        (error) =>
          error instanceof RingletError && error.code === "no_chat_template" ? print(content) : Promise.reject(error),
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
    let replying: AbortController | undefined;
    const input = new MessageInput(process.stdin, process.stdout, () => {
      replying?.abort();
      return replying !== undefined;
    });
    terminal.say(`Chatting with ${this.client.model}`, HELP, "");
    for (let text = await input.next(); text !== undefined; text = await input.next()) {
      const command = /^\/(\w+|\?)$/.exec(text.trim())?.[1];
      if (command && ["exit", "quit", "bye"].includes(command)) break;
      if (command === "new") this.turns = [];
      else if (command) terminal.say(HELP);
      else if (text.trim()) {
        replying = new AbortController();
        terminal.say(`[${await this.answer(text, replying.signal).catch(explain)}]`, "");
        replying = undefined;
      }
    }
    input.close();
  }
}

function explain(error: unknown): string {
  const full = error instanceof RingletError && error.code === "context_length_exceeded";
  return `${messageOf(error)}${full ? " Type /new to start again." : ""}`;
}
