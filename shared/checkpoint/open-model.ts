import { stat } from "node:fs/promises";
import { setImmediate as nextTurn } from "node:timers/promises";
import { messageOf, RingletError } from "../errors.js";
import { type Model, modelOf } from "../model/manifest.js";
import { OLLAMA_PREFIX } from "./ollama.js";
import { openHub } from "./open-hub.js";
import { openFile, openFolder, openInOllama } from "./open-local.js";
import type { Opened, SourceSettings } from "./opened.js";
import type { ByteSource } from "./store.js";

export interface OpenModel extends Model, ByteSource {
  /** Tokenizer and generation files, by name. */
  readonly texts: Readonly<Record<string, string | undefined>>;
}

async function openSource(reference: string, settings: SourceSettings, signal?: AbortSignal): Promise<Opened> {
  if (reference.startsWith(OLLAMA_PREFIX)) return openInOllama(reference, settings);
  const stats = settings.hubOnly ? undefined : await stat(reference).catch(() => undefined);
  if (!stats) return openHub(reference, settings, signal);
  return stats.isDirectory() ? openFolder(reference, settings) : openFile(reference, settings);
}

/** Pins a model and checks it, without reading any weights. docs/quantised.md has the forms of `reference`. */
export async function openModel(reference: string, settings: SourceSettings, signal?: AbortSignal): Promise<OpenModel> {
  try {
    const { snapshot, store } = await openSource(reference, settings, signal);
    // Each pass over a large model's tensors takes tens of milliseconds, and a gateway may be streaming meanwhile.
    await nextTurn();
    const { texts } = snapshot;
    return {
      ...modelOf(snapshot.manifest),
      texts,
      async *read(file, start, end) {
        if (Object.hasOwn(texts, file)) yield Buffer.from(texts[file]).subarray(start, end);
        else yield* store.read(file, start, end);
      },
      close: () => store.close(),
    };
  } catch (error) {
    const kind = error instanceof RingletError ? error.kind : "failed";
    throw new RingletError(kind, `cannot use model ${reference}: ${messageOf(error)}`, { cause: error });
  }
}
