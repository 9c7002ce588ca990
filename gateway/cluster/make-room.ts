// Which models must give memory up so that another fits. It is pure.
import { type Holding, heldBytes, type Ledger } from "./ledger.js";

/** A model that holds memory. */
export interface Resident<Model> {
  readonly model: Model;
  readonly holdings: readonly Holding[];
  readonly busy: boolean;
  readonly pinned: boolean;
}

/**
 * `shrink` cuts a model's KV pools to the least that its context needs, and `shorten` also cuts a context that follows
 * memory. Each must wait until the model is not busy.
 */
export interface Concession<Model> {
  readonly resident: Resident<Model>;
  readonly action: "shrink" | "shorten" | "evict";
}

export function actionsOf<Model>(
  resident: Resident<Model>,
  concessions: readonly Concession<Model>[],
): Concession<Model>["action"][] {
  return concessions.filter((each) => each.resident === resident).map(({ action }) => action);
}

function keptBy<Model>(resident: Resident<Model>, concessions: readonly Concession<Model>[]): readonly Holding[] {
  const actions = actionsOf(resident, concessions);
  if (actions.includes("evict")) return [];
  if (actions.length === 0) return resident.holdings;
  return resident.holdings.map((holding) => ({
    ...holding,
    bytes: holding.bytes - holding.spareBytes - (actions.includes("shorten") ? holding.contextBytes : 0),
    spareBytes: 0,
  }));
}

export function ledgerAfter<Model>(
  total: Ledger,
  residents: readonly Resident<Model>[],
  concessions: readonly Concession<Model>[],
): Ledger {
  return total.take(residents.flatMap((resident) => keptBy(resident, concessions)));
}

/**
 * Returns a test of whether a model whose context is being cut may keep certain holdings. If no other model's is cut,
 * it gives up only what `fits` needs. Otherwise each gives up all that it can.
 */
export function keepingRule<Model>(
  total: Ledger,
  residents: readonly Resident<Model>[],
  concessions: readonly Concession<Model>[],
  fits: (ledger: Ledger) => boolean,
): (resident: Resident<Model>, holdings: readonly Holding[]) => boolean {
  const isOnlyOne = concessions.filter(({ action }) => action === "shorten").length === 1;
  return (resident, holdings) => {
    const others = residents.filter((other) => other !== resident);
    const leavesRoom = fits(ledgerAfter(total, others, concessions).take(holdings));
    return leavesRoom && (isOnlyOne || heldBytes(holdings) <= heldBytes(keptBy(resident, concessions)));
  };
}

/**
 * Every concession that could be asked, the least harmful first. `residents` come least recently used first. Shrinking
 * reloads a model, so a pinned one is asked last.
 */
export function allConcessions<Model>(residents: readonly Resident<Model>[]): Concession<Model>[] {
  const shrink = (group: readonly Resident<Model>[]): Concession<Model>[] => [
    ...group
      .filter(({ holdings }) => holdings.some(({ spareBytes }) => spareBytes > 0))
      .map((resident) => ({ resident, action: "shrink" as const })),
    ...group
      .filter(({ holdings }) => holdings.some(({ contextBytes }) => contextBytes > 0))
      .map((resident) => ({ resident, action: "shorten" as const })),
  ];
  const evict = (group: readonly Resident<Model>[]): Concession<Model>[] =>
    group.map((resident) => ({ resident, action: "evict" }));
  const idle = residents.filter(({ busy, pinned }) => !busy && !pinned);
  const busy = residents.filter(({ busy, pinned }) => busy && !pinned);
  return [
    ...shrink(idle),
    ...evict(idle),
    ...shrink(busy),
    ...evict(busy),
    ...shrink(residents.filter(({ pinned }) => pinned)),
  ];
}

/** The least harmful concessions after which `fits` holds, with none that it could do without. Undefined if none do. */
export function makeRoom<Model>(
  total: Ledger,
  residents: readonly Resident<Model>[],
  fits: (ledger: Ledger) => boolean,
): Concession<Model>[] | undefined {
  const suffice = (concessions: readonly Concession<Model>[]): boolean =>
    fits(ledgerAfter(total, residents, concessions));
  if (suffice([])) return [];
  const all = allConcessions(residents);
  if (all.length === 0 || !suffice(all)) return undefined;
  let needed = all;
  for (const concession of all.toReversed()) {
    const without = needed.filter((other) => other !== concession);
    if (suffice(without)) needed = without;
  }
  return needed;
}
