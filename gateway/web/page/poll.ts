// Reads the topology once a second while the page can be seen, one request at a time.
import type { TopologyView } from "../../../shared/topology-view.js";
import { call } from "./api.js";
import { awaitsKey } from "./api-key.js";

const INTERVAL_MS = 1000;
const TIMEOUT_MS = 5000;

/** Returns a function that polls at once. */
export function startPolling(onView: (view: TopologyView) => void, onFailure: (error: unknown) => void): () => void {
  let timer: number | undefined;
  let inFlight = false;

  async function read(): Promise<TopologyView> {
    return (await call("v1/topology", AbortSignal.timeout(TIMEOUT_MS))).json();
  }

  function poll(): void {
    clearTimeout(timer);
    if (inFlight || document.hidden || awaitsKey()) return;
    inFlight = true;
    void read()
      .then(onView, onFailure)
      .finally(() => {
        inFlight = false;
        timer = setTimeout(poll, INTERVAL_MS);
      });
  }

  document.addEventListener("visibilitychange", poll);
  poll();
  return poll;
}
