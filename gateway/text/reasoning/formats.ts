// Finds the reasoning format of a model's template.
import type { ReasoningFormat } from "./format.js";
import { GEMMA_THOUGHTS } from "./formats/gemma.js";
import { GRANITE_PHRASES, GRANITE_TAGS } from "./formats/granite.js";
import { HARMONY_CHANNELS } from "./formats/harmony.js";
import { THINK, THINK_AS_R1, THINK_ON_NEW_LINE, THINK_UNASKED, THINK_WITH_LEVELS } from "./formats/think.js";

/** The first that fits is used, so a variant comes before the format that it varies. */
const FORMATS: readonly ReasoningFormat[] = [
  HARMONY_CHANNELS,
  GEMMA_THOUGHTS,
  GRANITE_TAGS,
  GRANITE_PHRASES,
  THINK_AS_R1,
  THINK_UNASKED,
  THINK_WITH_LEVELS,
  THINK_ON_NEW_LINE,
  THINK,
];

/** Undefined for a template with no notion of reasoning. */
export function reasoningFormatOf(template: string): ReasoningFormat | undefined {
  return FORMATS.find((format) => format.isUsedBy((text) => template.includes(text)));
}
