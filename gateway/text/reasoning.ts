import { Reader, type Reading, TrailingSpace } from "./markers.js";

export const THINK_START = "<think>";
export const THINK_END = "</think>";

export interface Split {
  readonly reasoning: string;
  readonly content: string;
}

/** Separates a reply's opening think block from its answer, dropping the tags and the whitespace round them. */
export class ReasoningParser {
  private readonly input = new Reader();
  private readonly reading = this.read();
  private split = { reasoning: "", content: "" };

  /** `inBlock`: the prompt ended inside a think block. */
  constructor(private inBlock: boolean) {}

  get thinking(): boolean {
    return this.inBlock;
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
    this.split = { reasoning: "", content: "" };
    this.reading.next();
    return this.split;
  }

  private *read(): Reading<void> {
    const { input } = this;
    const lead = yield* input.space();
    // A model may open the block again after the template did.
    if (yield* input.skip(THINK_START)) this.inBlock = true;
    if (this.inBlock) {
      const space = new TrailingSpace();
      yield* input.space();
      yield* input.until([THINK_END], (text) => (this.split.reasoning += space.push(text)));
      yield* input.skip(THINK_END);
      this.inBlock = false;
      yield* input.space();
    } else this.split.content = lead;
    yield* input.until([], (text) => (this.split.content += text));
  }
}
