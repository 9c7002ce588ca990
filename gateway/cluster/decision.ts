// Where one model should be now, given the nodes and the other models. It is pure.
import { outruns } from "../../shared/layer-times.js";
import { sum } from "../../shared/sum.js";
import { shareMemory } from "../ring/budgets.js";
import type { Shortfall } from "../ring/placement.js";
import { allocate, type Previous, type Replicas, SPARE_SHARE, type Wanted } from "./allocate.js";
import type { Eligible } from "./eligibility.js";
import type { Ledger } from "./ledger.js";
import { allConcessions, type Concession, ledgerAfter, makeRoom, type Resident } from "./make-room.js";
import { type Planner, type Proposal, stepMsOf } from "./planner.js";

/** Nodes that have not settled are used at once if the ring would be this many times slower without them. */
const WORTH_A_RISK = 10;
/** A model that is more than this many times as large is not swapped out to keep another off a reserve. */
const MUCH_LARGER = 2;

export interface Situation {
  readonly planner: Planner;
  readonly replicas: Replicas;
  readonly nodes: readonly Eligible[];
  /** Those that may be used although they have not settled. */
  readonly isTrusted: (node: Eligible) => boolean;
  readonly previous: Previous<Eligible>;
  readonly total: Ledger;
  /** The other models, least recently used first. */
  readonly residents: readonly Resident<unknown>[];
  /** Whether it may count on memory that other models would have to give up. */
  readonly mayDisplace: boolean;
  /** Whether it is likely enough to work on that node to be worth other models' memory there. */
  readonly isPromising: (node: Eligible) => boolean;
  /** The least memory that it needs. */
  readonly leastBytes: number;
  /** The same for each model that is yet to be placed, and whether that one has an equal claim to spare memory. */
  readonly unplaced: readonly { readonly bytes: number; readonly shares: boolean }[];
}

export type Decision =
  /** In the order of `previous`. `ledger` is the memory that they were placed in. */
  | { readonly type: "place"; readonly proposals: readonly Proposal[]; readonly ledger: Ledger }
  /** It would fit in place of other models. */
  | { readonly type: "swap" }
  | { readonly type: "unfit"; readonly shortfall: Shortfall };

/** Models that will fit beside this one are left the memory that they need, and an equal share of the rest. */
function spareShareIn(ledger: Ledger, { nodes, leastBytes, unplaced }: Situation): number {
  const spareBytes = sum(shareMemory(nodes.map(({ memory }) => ledger.left(memory)))) - leastBytes;
  let leftBytes = spareBytes;
  let sharers = 1;
  for (const { bytes, shares } of unplaced) {
    if (bytes > leftBytes) continue;
    leftBytes -= bytes;
    if (shares) sharers++;
  }
  return leftBytes === spareBytes ? SPARE_SHARE : (SPARE_SHARE * leftBytes) / spareBytes / sharers;
}

/** Does without nodes that are neither trusted nor settled, if the rest can serve. */
function allocateSteadily(ledger: Ledger, situation: Situation): Proposal[] {
  const { planner, replicas, nodes, isTrusted, previous } = situation;
  const wanted: Wanted<Eligible, Proposal> = {
    replicas,
    spareShare: spareShareIn(ledger, situation),
    fits: (team, within) => planner.fits(team, within),
    place: (team, within, spareShare) => planner.place(team, within, spareShare),
    holdingsOf: (proposal) => planner.holdingsOf(proposal),
  };
  const among = (team: readonly Eligible[]): Proposal[] => allocate(team, wanted, previous, ledger);
  const settled = nodes.filter((node) => node.settled || isTrusted(node));
  const steady = among(settled);
  if (settled.length === nodes.length) return steady;
  if (steady.length === 0) return among(nodes);
  const bold = among(nodes.filter((node) => settled.includes(node) || !node.failed));
  const quickestMs = (proposals: readonly Proposal[]): number => Math.min(...proposals.map(stepMsOf));
  return WORTH_A_RISK * quickestMs(bold) < quickestMs(steady) ? bold : steady;
}

function placeIn(ledger: Ledger, situation: Situation): Decision | undefined {
  const proposals = allocateSteadily(ledger, situation);
  return proposals.length > 0 ? { type: "place", proposals, ledger } : undefined;
}

/**
 * Swapping another model out is preferred to using a reserve, or the model that came second would stay on the slower
 * device for good. It is not when the reserve is as fast, or when a much larger model would lose its prefix cache.
 */
function concessionsBeforeReserves({ nodes, residents, leastBytes }: Situation): Concession<unknown>[] {
  const isOutrun = ({ reserveFor, flops }: Eligible): boolean =>
    nodes.some((other) => other.member === reserveFor && outruns(other.flops, flops));
  const anyIsSlower = nodes.some(isOutrun);
  const mayEvict = ({ holdings }: Resident<unknown>): boolean =>
    anyIsSlower &&
    sum(holdings.map(({ bytes, spareBytes, contextBytes }) => bytes - spareBytes - contextBytes)) <=
      MUCH_LARGER * leastBytes;
  return allConcessions(residents).filter(({ action, resident }) => action !== "evict" || mayEvict(resident));
}

/** Whether the model can be served without the reserves, by nodes that are as fast and as steady. */
function canSpareReserves(situation: Situation): boolean {
  const { planner, nodes, isTrusted, total, residents } = situation;
  const reserves = nodes.filter(({ reserveFor }) => reserveFor);
  if (reserves.length === 0) return false;
  const isSteady = (node: Eligible): boolean => node.settled || isTrusted(node);
  const reserveFlops = Math.max(...reserves.map(({ flops }) => flops));
  const isAsFast = (node: Eligible): boolean => !!node.pinned || !outruns(reserveFlops, node.flops);
  const others = nodes.filter(
    (node) => !node.reserveFor && isAsFast(node) && (isSteady(node) || !reserves.some(isSteady)),
  );
  return (
    others.length > 0 &&
    planner.fitsWithinLimits(others, ledgerAfter(total, residents, concessionsBeforeReserves(situation)))
  );
}

export function decide(situation: Situation): Decision {
  if (!canSpareReserves(situation)) return decideAmongAll(situation);
  const decision = decideAmongAll({ ...situation, nodes: situation.nodes.filter(({ reserveFor }) => !reserveFor) });
  return decision.type === "unfit" ? decideAmongAll(situation) : decision;
}

function decideAmongAll(situation: Situation): Decision {
  const { planner, total, residents, mayDisplace, isPromising } = situation;
  const beside = placeIn(ledgerAfter(total, residents, []), situation);
  if (beside) return beside;
  const nodes = situation.nodes.filter(isPromising);
  const concessions = makeRoom(total, residents, (ledger) => planner.fits(nodes, ledger));
  if (concessions && !mayDisplace) return { type: "swap" };
  const instead = concessions && placeIn(ledgerAfter(total, residents, concessions), { ...situation, nodes });
  if (instead) return instead;
  const most = ledgerAfter(total, residents, allConcessions(residents));
  return { type: "unfit", shortfall: planner.shortfall(nodes, most) };
}
