// What a model is for, and what the gateway must know to turn its output into an answer.

/** An input gives one vector, which is not yet normalised. */
export interface EmbeddingPurpose {
  readonly task: "embedding";
  readonly dimensions: number;
  /** How many of them to keep, unless a request says. Default: all. */
  readonly defaultDimensions?: number;
  readonly normalised: boolean;
  /** Texts to put before an input, by name. */
  readonly prompts: Readonly<Record<string, string>>;
  readonly defaultPrompt?: string;
  /** Whether a prompt's tokens are pooled with the input's. */
  readonly poolsPrompt: boolean;
  readonly lowerCase: boolean;
}

/** An input gives a logit for each label. */
export interface TextClassification {
  readonly task: "text-classification";
  readonly labels: readonly string[];
  /** What turns the logits into scores, unless a request says otherwise. */
  readonly scoring: "softmax" | "sigmoid" | "none";
}

/** Each token gives a logit for each label. */
export interface TokenClassification {
  readonly task: "token-classification";
  readonly labels: readonly string[];
}

/** Each token gives the logits of an answer's starting there and of its ending there. */
export interface QuestionAnswering {
  readonly task: "question-answering";
}

/** Each token that is asked for gives a logit for each id of the vocabulary. */
export interface FillMask {
  readonly task: "fill-mask";
}

/**
 * A picture gives `dimensions` values. A text gives as many, and then the logarithm of the scale and, with `sigmoid`,
 * the bias that turn the cosine of the two into a logit.
 */
export interface ImageClassification {
  readonly task: "zero-shot-image-classification";
  readonly dimensions: number;
  readonly scoring: "softmax" | "sigmoid";
  /** Whether a text is padded to the model's whole length. The last token stands for it either way. */
  readonly padsText: boolean;
}

export type Purpose =
  EmbeddingPurpose | TextClassification | TokenClassification | QuestionAnswering | FillMask | ImageClassification;
