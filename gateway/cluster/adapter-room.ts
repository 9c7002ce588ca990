// An adapter that does not fit is left out, so that it never takes its base down.
import type { Adapter } from "../../shared/generated/ring_service.js";
import type { Decision } from "./decision.js";
import type { Deployment } from "./deployment.js";

/** `decide` goes by the adapters that the deployment carries just then. The oldest have the first claim. */
export function decideWithAdapters(deployment: Deployment, decide: () => Decision): Decision {
  const { adapters, isLive } = deployment;
  function decideWith(some: readonly Adapter[]): Decision {
    deployment.carry(some);
    return decide();
  }
  // A model that serves takes no memory from others.
  const suits = ({ type }: Decision): boolean => type === "place" || (type === "swap" && !isLive);

  const withAll = decideWith(adapters);
  if (adapters.length === 0 || suits(withAll)) return withAll;
  const alone = decideWith([]);
  if (!suits(alone) && !isLive) {
    deployment.carry(adapters);
    return alone;
  }
  const kept: Adapter[] = [];
  for (const adapter of adapters) {
    const stays = suits(alone) ? suits(decideWith([...kept, adapter])) : deployment.serves(adapter.fingerprint);
    if (stays) kept.push(adapter);
  }
  const decision = decideWith(kept);
  if (kept.length < adapters.length) deployment.emit("crowded");
  return decision;
}
