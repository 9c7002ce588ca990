// What every way to open a model takes and gives.
import { createHash } from "node:crypto";
import type { MakeTexts } from "./gguf/tokenizer.js";
import type { HubSettings } from "./hub-settings.js";
import type { Snapshot } from "./snapshot.js";
import type { ByteSource } from "./store.js";

export interface SourceSettings {
  readonly cacheDir: string;
  readonly hub: HubSettings;
  /** Is told why a download is waiting, and when a file is not used. */
  readonly log?: (message: string) => void;
  /** Makes the tokenizer files from a GGUF header, or from such keys for tiktoken's ranks. Default: on this thread. */
  readonly ggufTexts?: MakeTexts;
  /** Never takes the reference as a path, even if a folder has that name. */
  readonly hubOnly?: boolean;
  /** If an earlier release pinned a vision model without its picture settings, reads it again at the same commit. */
  readonly upgrade?: boolean;
}

export interface Opened {
  readonly snapshot: Snapshot;
  readonly store: ByteSource;
}

export function fingerprintOf(identity: unknown): string {
  return createHash("sha256").update(JSON.stringify(identity)).digest("hex").slice(0, 16);
}
