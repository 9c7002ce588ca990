import { isAbsolute } from "node:path";
import { type OpenModel, openModel } from "../../shared/checkpoint/open-model.js";
import type { SourceSettings } from "../../shared/checkpoint/opened.js";
import { textsInOwnProcess } from "./gguf-texts.js";

/** `reference` has been resolved, so only an absolute path may name this machine's files. */
export function openCheckpoint(reference: string, source: SourceSettings, signal: AbortSignal): Promise<OpenModel> {
  return openModel(reference, { ...source, hubOnly: !isAbsolute(reference), ggufTexts: textsInOwnProcess }, signal);
}
