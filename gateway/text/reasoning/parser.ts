import { Reader, type Reading } from "../markers.js";
import type { Beginning, ReasoningFormat, Sorted } from "./format.js";

export interface Split {
  readonly reasoning: string;
  readonly content: string;
}

/** Separates a reply's reasoning from its answer, dropping the markup and the whitespace round it. */
export class ReasoningParser {
  private readonly input = new Reader();
  private readonly sorted: Sorted;
  private readonly reading: Reading<void>;

  constructor(format: ReasoningFormat, beginning: Beginning) {
    this.sorted = { reasoning: "", content: "", thinking: beginning.place === "thought" };
    this.reading = format.read(this.input, this.sorted, beginning);
  }

  get thinking(): boolean {
    return this.sorted.thinking;
  }

  push(text: string): Split {
    this.input.push(text);
    return this.advance();
  }

  flush(): Split {
    this.input.end();
    return this.advance();
  }

  private advance(): Split {
    this.sorted.reasoning = "";
    this.sorted.content = "";
    this.reading.next();
    return { reasoning: this.sorted.reasoning, content: this.sorted.content };
  }
}
