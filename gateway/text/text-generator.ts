import type { JobRunner } from "../engine/job.js";
import type { PictureEncoder } from "../pictures/picture-encoder.js";
import type { Grammars } from "./grammar/grammars.js";
import type { Prompts } from "./prompts.js";
import type { TextModel } from "./text-model.js";

/** What it takes to get text from one model: its prompts go in as ids, and the queue runs them. */
export interface TextGenerator {
  readonly text: TextModel;
  readonly prompts: Prompts;
  readonly grammars: Grammars;
  readonly queue: JobRunner;
  /** Set when its replies are those of one of the model's adapters. */
  readonly adapter?: { readonly fingerprint: string };
  /** Absent when the model has no tower. */
  readonly pictures?: PictureEncoder;
}
