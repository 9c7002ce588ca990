// One arrangement of nodes into a pipeline, and what follows from it.
import { traitsOf } from "../../shared/devices.js";
import type { Assignment, Peer } from "../../shared/generated/ring_service.js";
import { rangeBytes } from "../../shared/model/footprint.js";
import { pagesFor } from "../../shared/page-ledger.js";
import { isLoopback } from "../../shared/wire/address.js";
import type { Member } from "./member.js";
import type { Candidate, Demand, Placed } from "./placement.js";

/** What the planner chooses. */
export interface Choice {
  readonly stages: readonly Placed<Member>[];
  readonly kvTokens: number;
  /** Its KV pool is cut because a node ran out of memory. */
  readonly squeezed: boolean;
}

export interface Plan extends Omit<Choice, "kvTokens"> {
  readonly epoch: number;
  readonly pages: number;
  readonly pageTokens: number;
}

export function planOf(epoch: number, { stages, kvTokens, squeezed }: Choice): Plan {
  const pageTokens = Math.max(...stages.map(({ node }) => traitsOf(node.device).pageTokens));
  return { epoch, stages, squeezed, pageTokens, pages: pagesFor(kvTokens, pageTokens) };
}

export function uses(plan: Plan | undefined, member: Member): boolean {
  return plan?.stages.some(({ node }) => node === member) ?? false;
}

export function sameStages(plan: Plan | undefined, stages: Plan["stages"]): boolean {
  const same = ({ node, layers }: Placed<Member>, index: number): boolean =>
    node === stages[index].node && layers.end === stages[index].layers.end;
  return plan?.stages.length === stages.length && plan.stages.every(same);
}

/** A node that the gateway sees on loopback is on the gateway's machine, which others know by its own address. */
export function peerOf({ id, instance, address, advertisedHost }: Member, fromHost: string): Peer {
  const viaGateway = !advertisedHost && isLoopback(address.host) && !isLoopback(fromHost);
  return { id, instance, host: viaGateway ? "" : address.host, port: address.port };
}

export function assignmentOf({ epoch, stages, pages, pageTokens }: Plan, index: number): Assignment {
  const { node, layers } = stages[index];
  const next = index + 1 < stages.length ? peerOf(stages[index + 1].node, node.address.host) : undefined;
  return { epoch, layers, pages, pageTokens, next };
}

export function plannedBytes({ footprints }: Demand, kvTokens: number, { node, layers }: Placed<Candidate>): number {
  return rangeBytes(footprints[traitsOf(node.device).kernels], layers, kvTokens);
}
