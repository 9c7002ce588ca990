// An adapter that does not fit is left out, so that it never takes its base down.
import type { Adapter } from "../../shared/generated/ring_service.js";
import type { Decision } from "./decision.js";
import type { Deployment } from "./deployment.js";

/**
 * Chooses the adapters to carry, by calling `decide` with one set of them after another. If not all fit, those that are
 * being served come first, and then the oldest.
 */
export function decideWithAdapters(deployment: Deployment, decide: () => Decision): Decision {
  const { isLive } = deployment;
  const adapters = deployment.adapters.all;
  function decideWith(some: readonly Adapter[]): Decision {
    deployment.adapters.carry(some);
    return decide();
  }
  // A model that serves takes no memory from others.
  const suits = ({ type }: Decision): boolean => type === "place" || (type === "swap" && !isLive);
  function thoseThatFit(inTurn: Iterable<Adapter>): Adapter[] {
    let kept: Adapter[] = [];
    for (const adapter of inTurn) {
      const more = adapters.filter((other) => other === adapter || kept.includes(other));
      if (suits(decideWith(more))) kept = more;
    }
    return kept;
  }

  const withAll = decideWith(adapters);
  if (adapters.length === 0 || suits(withAll)) return withAll;
  const alone = decideWith([]);
  if (!suits(alone) && !isLive) {
    deployment.adapters.carry(adapters);
    return alone;
  }
  const serving = adapters.filter(({ fingerprint }) => deployment.serves(fingerprint));
  const decision = decideWith(suits(alone) ? thoseThatFit(new Set([...serving, ...adapters])) : serving);
  if (deployment.adapters.leftOut.length > 0) deployment.emit("crowded");
  return decision;
}
