// Reads the topology and the models once a second while the page can be seen, one reading at a time.
import { call } from "./api.js";
import { awaitsKey } from "./api-key.js";
import type { Snapshot } from "./snapshot.js";

const INTERVAL_MS = 1000;
const TIMEOUT_MS = 5000;

async function read(): Promise<Snapshot> {
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const [topology, models] = await Promise.all(
    ["v1/topology", "v1/models"].map(async (path) => (await call(path, { signal })).json()),
  );
  return { topology, cards: models.data };
}

/** Returns a function that polls at once. */
export function startPolling(
  onSnapshot: (snapshot: Snapshot) => void,
  onFailure: (error: unknown) => void,
): () => void {
  let timer: number | undefined;
  let inFlight = false;

  function poll(): void {
    clearTimeout(timer);
    if (inFlight || document.hidden || awaitsKey()) return;
    inFlight = true;
    void read()
      .then(onSnapshot, onFailure)
      .finally(() => {
        inFlight = false;
        timer = setTimeout(poll, INTERVAL_MS);
      });
  }

  document.addEventListener("visibilitychange", poll);
  poll();
  return poll;
}
