// Tells paths from other names, once. From then on a folder or a file is an absolute path, and nothing else is.

import { existsSync } from "node:fs";
import { basename, isAbsolute, resolve } from "node:path";
import { withoutPart } from "../../shared/checkpoint/gguf/files.js";
import type { Settings } from "./settings.js";

/** A folder that is written as one, such as ./model, stays a folder even while it is missing. */
export function resolveReference(reference: string, baseFolder: string): string {
  const path = resolve(baseFolder, reference);
  return isAbsolute(reference) || reference.startsWith(".") || existsSync(path) ? path : reference;
}

/** The name that requests use. It is known before the model is opened, so a model that fails to open has one too. */
export function nameOf({ name, model }: Settings): string {
  return name ?? (isAbsolute(model) ? withoutPart(basename(model)) || model : model.replace(/(?<=.)@.*/, ""));
}

export function namesOf(settings: Settings): string[] {
  return [nameOf(settings), ...(settings.aliases ?? [])];
}
