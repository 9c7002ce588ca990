// What every way to open a model takes and gives.
import { createHash } from "node:crypto";
import type { MakeTexts } from "./gguf/tokenizer.js";
import type { HubSettings } from "./hub-settings.js";
import type { Snapshot } from "./snapshot.js";
import type { ByteSource } from "./store.js";

export interface SourceSettings {
  readonly cacheDir: string;
  readonly hub: HubSettings;
  /** Hears why a download is waiting, and of a file that is passed over. */
  readonly log?: (message: string) => void;
  /** Makes the tokenizer files from a GGUF header, or from such keys for tiktoken's ranks. Default: on this thread. */
  readonly ggufTexts?: MakeTexts;
  /** Never takes the reference as a path, even if a folder has that name. */
  readonly hubOnly?: boolean;
  /** Reads a model that sees again, at the same commit, if an earlier release pinned it without its pictures' settings. */
  readonly upgrade?: boolean;
}

export interface Opened {
  readonly snapshot: Snapshot;
  readonly store: ByteSource;
}

export function fingerprintOf(identity: unknown): string {
  return createHash("sha256").update(JSON.stringify(identity)).digest("hex").slice(0, 16);
}
