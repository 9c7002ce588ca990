import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import type { ModelCard } from "../../shared/model-view.js";
import type { Entry } from "./entry.js";

const PROGRESS_INTERVAL_MS = 100;

/** Yields the entry's card as it changes, and last what `loading` gives. */
export async function* progressOf(entry: Entry, loading: Promise<ModelCard>): AsyncGenerator<ModelCard> {
  let last: ModelCard | undefined;
  for (;;) {
    const { card } = entry;
    // Only the load's own outcome may say that it has succeeded or failed.
    if (!["ready", "failed"].includes(card.state) && !isDeepStrictEqual(card, last)) yield card;
    last = card;
    const ready = await Promise.race([loading, sleep(PROGRESS_INTERVAL_MS)]);
    if (ready) return yield ready;
  }
}
