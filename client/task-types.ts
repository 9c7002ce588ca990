// What each task of `run` takes and gives.
import type { CallOptions, Picture } from "./types.js";

export interface RankedDocument {
  /** Its place among the documents that were given. */
  readonly index: number;
  readonly document: string;
  /** From 0 to 1. */
  readonly score: number;
}

export interface Label {
  readonly label: string;
  readonly score: number;
}

/** Offsets count code points, as `[...text]` does. */
export interface Span {
  readonly start: number;
  readonly end: number;
  readonly score: number;
}

export interface Entity extends Span {
  readonly label: string;
  /** Its tokens, decoded, which need not be how the text spells it. */
  readonly word: string;
}

export interface Answer extends Span {
  readonly answer: string;
}

export interface MaskCandidate {
  readonly token: number;
  readonly tokenText: string;
  /** The text with this token in the mask's place. */
  readonly sequence: string;
  readonly score: number;
}

/** Results are best first, except that entities and masks are in the text's order. */
export interface Tasks {
  rerank: {
    input: { readonly query: string; readonly documents: readonly string[] };
    options: {
      /** Default: all. */
      readonly topN?: number;
      /** Cuts a document that is too long, which is otherwise an error. Default: true. */
      readonly truncate?: boolean;
    };
    result: RankedDocument[];
  };
  "text-classification": {
    input: string | { readonly text: string; readonly textPair: string };
    options: {
      /** Default: all labels. */
      readonly topK?: number;
      /** Default: the model's. */
      readonly functionToApply?: "softmax" | "sigmoid" | "none";
      /** Cuts a text that is too long, which is otherwise an error. */
      readonly truncate?: boolean;
    };
    result: Label[];
  };
  "token-classification": {
    input: string;
    options: {
      /** How tokens are grouped into entities. Default: simple. */
      readonly aggregationStrategy?: "none" | "simple" | "first" | "average" | "max";
      /** Default: `["O"]`. */
      readonly ignoreLabels?: readonly string[];
      /** Reads a long text in windows that share this many tokens. */
      readonly stride?: number;
    };
    result: Entity[];
  };
  "question-answering": {
    input: { readonly question: string; readonly context: string };
    options: {
      /** Default: 1. */
      readonly topK?: number;
      /** In tokens, as are the next three. */
      readonly maxAnswerLen?: number;
      readonly maxQuestionLen?: number;
      readonly maxSeqLen?: number;
      readonly docStride?: number;
      /** Lets the empty answer win. */
      readonly handleImpossibleAnswer?: boolean;
      /** Default: true. */
      readonly alignToWords?: boolean;
    };
    result: Answer[];
  };
  "fill-mask": {
    input: string;
    options: {
      /** Default: 5. */
      readonly topK?: number;
      /** Only these are candidates. */
      readonly targets?: readonly string[];
    };
    /** The candidates for each mask. */
    result: MaskCandidate[][];
  };
  "zero-shot-image-classification": {
    input: { readonly image: Picture; readonly labels: readonly string[] };
    options: {
      /** Each label takes the place of its `{}`. */
      readonly hypothesisTemplate?: string;
    };
    result: Label[];
  };
}

export type Task = keyof Tasks;
/** The tasks that also take an array of inputs. */
export type BatchTask = Exclude<Task, "rerank" | "zero-shot-image-classification">;
export type TaskInput<T extends Task> = Tasks[T]["input"];
export type TaskOptions<T extends Task> = CallOptions & Tasks[T]["options"];
export type TaskResult<T extends Task> = Tasks[T]["result"];
