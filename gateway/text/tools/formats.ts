// Finds the tool format of a model's template.
import type { Tokenizer } from "../../../shared/text/tokenizer.js";
import type { Evidence, ToolFormat } from "./format.js";
import { DEEPSEEK_V3, DEEPSEEK_V3_1 } from "./formats/deepseek.js";
import { DSML } from "./formats/dsml.js";
import { GEMMA } from "./formats/gemma.js";
import { GENERIC } from "./formats/generic.js";
import { GLM } from "./formats/glm.js";
import { GRANITE } from "./formats/granite.js";
import { HARMONY } from "./formats/harmony.js";
import { HERMES } from "./formats/hermes.js";
import { KIMI, KIMI_BY_TURN } from "./formats/kimi.js";
import { LLAMA3 } from "./formats/llama3.js";
import { MINIMAX } from "./formats/minimax.js";
import { MISTRAL, MISTRAL_ARGS } from "./formats/mistral.js";
import { QWEN_XML } from "./formats/qwen-xml.js";
import { SMOLLM3 } from "./formats/smollm3.js";

/** The first that fits is used, so a variant comes before the format that it varies. */
const FORMATS: readonly ToolFormat[] = [
  HARMONY,
  GEMMA,
  MINIMAX,
  DSML,
  DEEPSEEK_V3,
  DEEPSEEK_V3_1,
  KIMI_BY_TURN,
  KIMI,
  MISTRAL_ARGS,
  MISTRAL,
  QWEN_XML,
  GLM,
  SMOLLM3,
  HERMES,
  LLAMA3,
  GRANITE,
];

/** The markers of any format that are single tokens. */
export function markerTokensOf(tokenizer: Tokenizer): string[] {
  const markers = [...new Set(FORMATS.flatMap((format) => format.markers))];
  const ids = tokenizer.idsOf(markers);
  return markers.filter((_, index) => ids[index] !== undefined);
}

export function mentionsTools(template: string): boolean {
  return /\b(xml_)?tools\b/.test(template);
}

export function mentionsCalls(template: string): boolean {
  return template.includes("tool_calls");
}

/** GENERIC for a template with no notion of tools, or with a format that is not one of these. */
export function toolFormatOf(template: string, markerTokens: readonly string[]): ToolFormat {
  const evidence: Evidence = {
    has: (text) => template.includes(text),
    hasToken: (marker) => markerTokens.includes(marker),
    knowsTools: mentionsTools(template) && mentionsCalls(template),
  };
  return FORMATS.find((format) => format.isUsedBy(evidence)) ?? GENERIC;
}
