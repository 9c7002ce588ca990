import { once } from "node:events";
import { createInterface } from "node:readline";

/** Lines that come closer together than this were pasted, and are one message. */
const PASTE_GAP_MS = 30;

/** Messages typed at a terminal. */
export class MessageInput {
  private readonly reader;
  private lines: string[] = [];
  private pasting: NodeJS.Timeout | undefined;
  private open = true;

  /** `onInterrupt` hears of Ctrl-C and Ctrl-D, and returns whether it had something to stop. */
  constructor(input: NodeJS.ReadableStream, output: NodeJS.WritableStream, onInterrupt: () => boolean) {
    this.reader = createInterface({ input, output, terminal: true });
    this.reader.on("line", (line) => {
      this.lines.push(line);
      clearTimeout(this.pasting);
      this.pasting = setTimeout(() => {
        this.pasting = undefined;
        this.reader.emit("settled");
      }, PASTE_GAP_MS);
    });
    this.reader.on("SIGINT", () => {
      this.lines = [];
      if (!onInterrupt()) this.close();
    });
    this.reader.on("close", () => {
      this.open = false;
      onInterrupt();
      this.reader.emit("settled");
    });
  }

  /** Undefined once the user has left. */
  async next(): Promise<string | undefined> {
    while (this.open) {
      const complete = this.lines.length > 0 && !this.lines.at(-1)?.endsWith("\\") && this.reader.line === "";
      if (complete && !this.pasting) return this.lines.splice(0).join("\n").replaceAll("\\\n", "\n");
      this.reader.setPrompt(this.lines.length > 0 ? ". " : "> ");
      this.reader.prompt(true);
      await once(this.reader, "settled");
    }
    return undefined;
  }

  close(): void {
    clearTimeout(this.pasting);
    this.reader.close();
  }
}
