import { safeBefore } from "./markers.js";

export const THINK_START = "<think>";
export const THINK_END = "</think>";

export interface Split {
  readonly reasoning: string;
  readonly content: string;
}

/** Separates a reply's opening think block from its answer, dropping the tags and the whitespace round them. */
export class ReasoningParser {
  private state: "opening" | "thinking" | "answering";
  private held = "";
  /** Whether whitespace is still being dropped after a tag. */
  private trimming: boolean;

  /** `opened`: the prompt ended inside a think block. */
  constructor(opened: boolean) {
    this.state = opened ? "thinking" : "opening";
    this.trimming = opened;
  }

  get thinking(): boolean {
    return this.state === "thinking";
  }

  push(text: string): Split {
    this.held += text;
    if (this.state === "opening") {
      const start = this.held.trimStart();
      if (start.startsWith(THINK_START)) this.enter("thinking", start.slice(THINK_START.length));
      else if (THINK_START.startsWith(start)) return { reasoning: "", content: "" };
      else this.state = "answering";
    }
    let reasoning = "";
    if (this.state === "thinking") {
      this.trim();
      const end = this.held.indexOf(THINK_END);
      if (end < 0) {
        [reasoning, this.held] = safeBefore(this.held, THINK_END);
        return { reasoning, content: "" };
      }
      reasoning = this.held.slice(0, end).trimEnd();
      this.enter("answering", this.held.slice(end + THINK_END.length));
    }
    this.trim();
    const content = this.held;
    this.held = "";
    return { reasoning, content };
  }

  flush(): Split {
    return this.thinking ? { reasoning: this.held.trimEnd(), content: "" } : { reasoning: "", content: this.held };
  }

  private enter(state: "thinking" | "answering", rest: string): void {
    this.state = state;
    this.held = rest;
    this.trimming = true;
  }

  private trim(): void {
    if (this.trimming) this.held = this.held.trimStart();
    if (this.held !== "") this.trimming = false;
  }
}
