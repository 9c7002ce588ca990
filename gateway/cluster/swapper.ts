// Activates prepared plans as memory allows, and takes memory from other models for them. A plan holds no memory
// while its layers are being fetched, so a long download costs no other model its place.
import type { Deployment } from "./deployment.js";
import type { Fleet } from "./fleet.js";
import type { Holding, Ledger } from "./ledger.js";
import { actionsOf, type Concession, keepingRule, makeRoom, type Resident } from "./make-room.js";

/** A model waits this long for busy ones to become idle by themselves, before they are told to start nothing new. */
const PATIENCE_MS = 5000;

function residentsBeside(deployment: Deployment, inLine: readonly Deployment[]): Resident<Deployment>[] {
  const others = inLine.filter((other) => other !== deployment).reverse();
  return others.map((model) => ({
    model,
    holdings: model.replicas.holdings,
    busy: model.isBusy,
    pinned: model.options.pinned,
  }));
}

function activate(deployment: Deployment): void {
  deployment.usage.noteLoading();
  for (const ring of deployment.replicas.prepared) deployment.replicas.activate(ring);
}

function concede(
  concessions: readonly Concession<Deployment>[],
  to: Deployment,
  mayKeep: (resident: Resident<Deployment>, holdings: readonly Holding[]) => boolean,
): void {
  for (const resident of new Set(concessions.map((each) => each.resident))) {
    const { model } = resident;
    const actions = actionsOf(resident, concessions);
    if (actions.includes("evict")) model.swapOut(`${to.name} needed the memory`);
    else model.replicas.shrink((holdings) => !actions.includes("shorten") || mayKeep(resident, holdings));
  }
}

/** When a model that is idle may give memory up. */
function freeAtMs({ usage, replicas, isLive }: Deployment): number {
  return isLive || replicas.isActivating ? usage.staysUntilMs : -Infinity;
}

/** The models that must start nothing new. Those that only shrink go on while one that is to be evicted is busy. */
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
    const residents = residentsBeside(deployment, inLine);
    const { targets, needsMoreMemory } = deployment.replicas;
    const fits = (ledger: Ledger): boolean => ledger.hasRoomFor(targets);
    const concessions = needsMoreMemory ? makeRoom(fleet.memory, residents, fits) : [];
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
      concede(concessions, deployment, keepingRule(fleet.memory, residents, concessions, fits));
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
