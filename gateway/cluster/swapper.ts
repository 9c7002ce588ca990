// Activates prepared plans as memory allows, and takes memory from other models for them. A plan holds no memory
// while its layers are being fetched, so a long download costs no other model its place.
import type { Deployment } from "./deployment.js";
import type { Fleet } from "./fleet.js";
import { type Concession, ledgerAfter, makeRoom } from "./make-room.js";

/** A model waits this long for busy ones to become idle by themselves, before they are told to start nothing new. */
const PATIENCE_MS = 5000;

function concessionsFor(
  deployment: Deployment,
  inLine: readonly Deployment[],
  fleet: Fleet,
): Concession<Deployment>[] | undefined {
  const { replicas } = deployment;
  if (!replicas.needsMoreMemory) return [];
  const others = inLine.filter((other) => other !== deployment).reverse();
  const residents = others.map((model) => ({
    model,
    holdings: model.replicas.holdings,
    busy: model.isBusy,
    pinned: model.options.pinned,
  }));
  const { targets } = replicas;
  return makeRoom(fleet.memory, residents, (ledger) => ledger.hasRoomFor(targets));
}

function activate(deployment: Deployment): void {
  deployment.usage.noteLoading();
  for (const ring of deployment.replicas.prepared) deployment.replicas.activate(ring);
}

/** A context is cut only as far as `to` needs. Of several, the last keeps what is left. */
function concede(
  concessions: readonly Concession<Deployment>[],
  to: Deployment,
  inLine: readonly Deployment[],
  fleet: Fleet,
): void {
  const shortened = concessions.filter(({ action }) => action === "shorten").map(({ resident }) => resident.model);
  const untouched = inLine.filter(
    (model) => model !== to && !concessions.some(({ resident }) => resident.model === model),
  );
  const others = [...new Set(concessions.map(({ resident }) => resident))].filter(
    ({ model }) => model !== shortened.at(-1),
  );
  const left = ledgerAfter(fleet.memory, others, concessions).take(
    untouched.flatMap(({ replicas }) => replicas.holdings),
  );
  for (const {
    resident: { model },
    action,
  } of concessions) {
    if (action === "evict") model.swapOut(`${to.name} needed the memory`);
    else if (action === "shorten")
      model.replicas.shrink(
        (holdings) => model === shortened.at(-1) && left.take(holdings).hasRoomFor(to.replicas.targets),
      );
    else if (!shortened.includes(model)) model.replicas.shrink(() => true);
  }
}

/** When a model that is idle may give memory up. */
function freeAtMs({ usage, replicas, isLive }: Deployment): number {
  return isLive || replicas.isActivating ? usage.staysUntilMs : -Infinity;
}

/** Those that are only to shrink go on until the ones that are to leave have finished. */
function toYield(concessions: readonly Concession<Deployment>[]): Deployment[] {
  const evictions = concessions.filter(({ action }) => action === "evict");
  const asked = evictions.some(({ resident }) => resident.busy) ? evictions : concessions;
  return asked.map(({ resident }) => resident.model);
}

/** `inLine` has the model with the best claim first. Returns when to look again, if nothing else happens. */
export function activatePrepared(inLine: readonly Deployment[], fleet: Fleet): number {
  const nowMs = fleet.clock.nowMs();
  /** While any model yields to one that has waited, no later one takes memory from anyone, or the first could starve. */
  const yielding = new Set<Deployment>();
  const againMs: number[] = [];
  for (const deployment of inLine) {
    deployment.blockedBy = undefined;
    if (deployment.replicas.prepared.length === 0) continue;
    const concessions = concessionsFor(deployment, inLine, fleet);
    if (concessions?.length === 0) {
      activate(deployment);
      continue;
    }
    if (!concessions || !deployment.mayDisplace) {
      for (const ring of deployment.rings) if (ring.phase !== "activating") ring.cancelPending();
      deployment.placedFor = undefined;
      continue;
    }
    const models = concessions.map(({ resident }) => resident.model);
    const unready = models.filter((model) => model.isBusy || freeAtMs(model) > nowMs);
    if (yielding.size === 0 && unready.length === 0) {
      concede(concessions, deployment, inLine, fleet);
      if (concessions.every(({ action }) => action === "evict")) {
        activate(deployment);
        continue;
      }
    }
    deployment.blockedBy = models.map(({ name }) => name);
    const sinceMs = deployment.usage.noteBlocked();
    const yieldAtMs = Math.max(sinceMs + PATIENCE_MS, ...unready.map(({ usage }) => usage.turnEndsMs));
    againMs.push(yieldAtMs, ...unready.map(freeAtMs));
    if (yieldAtMs <= nowMs && yielding.size === 0) for (const model of toYield(concessions)) yielding.add(model);
  }
  for (const deployment of inLine) deployment.setYielding(yielding.has(deployment));
  return Math.min(...againMs.filter((timeMs) => timeMs > nowMs));
}
