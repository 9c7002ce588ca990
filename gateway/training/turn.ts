import { setTimeout as sleep } from "node:timers/promises";
import { RingletError } from "../../shared/errors.js";
import type { Clock } from "../clock.js";
import type { Deployment } from "../cluster/deployment.js";
import { OutageWatch } from "../models/outage-watch.js";
import { hasGroups } from "../ring/plan.js";

const POLL_MS = 50;

/** Waits until the model is live on plain stages, and is not giving way to another. Only an outage has a time limit. */
export async function untilItsTurn(
  deployment: Deployment,
  { clock, recoveryTimeoutMs }: { readonly clock: Clock; readonly recoveryTimeoutMs: number },
  signal: AbortSignal,
): Promise<void> {
  let expired = false;
  const watch = new OutageWatch(deployment, clock, recoveryTimeoutMs, () => (expired = true));
  const mustWait = (): boolean =>
    deployment.usage.yielding || deployment.rings.some(({ current }) => hasGroups(current));
  while ((deployment.isLive ? mustWait() : !expired) && !signal.aborted) {
    if (deployment.isLive) watch.stop();
    else watch.start();
    await sleep(POLL_MS);
  }
  watch.stop();
  signal.throwIfAborted();
  if (!deployment.isLive) {
    throw new RingletError("unavailable", `The ring cannot train: ${deployment.status.reason}.`, {
      code: "ring_unavailable",
    });
  }
}
