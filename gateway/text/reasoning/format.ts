// What the rest of the gateway needs to know about the way that a family of templates writes reasoning.
import type { Effort } from "../chat.js";
import type { Reader, Reading } from "../markers.js";

/** How a reply begins. */
export interface Beginning {
  /** Where the prompt leaves off: at the start of a turn, inside a thought, or inside a message that is continued. */
  readonly place: "turn" | "thought" | "answer";
  /** After its opening thought the reply follows a grammar, so what looks like markup there is part of the answer. */
  readonly constrained?: boolean;
  /** Ends a thought that was left open, and belongs to the answer. */
  readonly callStart?: string;
}

/** A reader adds to the texts, and says whether it is in a thought. */
export interface Sorted {
  reasoning: string;
  content: string;
  thinking: boolean;
}

export interface ReasoningFormat {
  /** `has` says whether the template's source has a text. */
  isUsedBy(has: (text: string) => boolean): boolean;

  /** At the end of a prompt, it makes the model think. */
  readonly opening: string;
  /** Ends a thought. */
  readonly end: string;
  /** After `opening`, it leaves the thought empty. */
  readonly closing: string;
  /** The model opens a thought in every reply, and the template has no switch for that. */
  readonly thinksUnasked?: boolean;
  /** What the model must write between a thought and its answer. */
  readonly answerOpening?: string;
  /** The markup that a tokenizer may have as special tokens. */
  readonly markers: readonly string[];
  /** Calls have this markup too, so their own must be taken out even when no tool was offered. */
  readonly holdsCalls?: boolean;
  /** Reads a whole reply. */
  read(input: Reader, sorted: Sorted, beginning: Beginning): Reading<void>;

  /** The field of a message in which the template looks for its reasoning. Default: `reasoning_content`. */
  readonly field?: string;
  /** The template's `reasoning_effort` for each of a client's, if it has levels. */
  readonly efforts?: Readonly<Record<Effort, string>>;
}
