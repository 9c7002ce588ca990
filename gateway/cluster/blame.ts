// What follows from a mishap in a ring: whose fault it is taken to be, and which plans end.
import { Failure_Kind } from "../../shared/generated/ring_service.js";
import { formatLayers } from "../../shared/model/layers.js";
import { nodeLabel } from "../../shared/node-label.js";
import { formatAddress } from "../../shared/wire/address.js";
import type { Member } from "../ring/member.js";
import type { FirstSign } from "../ring/outage.js";
import { nextAfter } from "../ring/plan.js";
import type { Mishap, Ring } from "../ring/ring.js";
import { describeBrokenLink } from "./broken-link.js";
import type { Eligibility } from "./eligibility.js";
import type { Fleet } from "./fleet.js";

export interface Consequence {
  /** For people. */
  readonly message: string;
  readonly cause: FirstSign;
  /** The member whose plans end. Absent: only the plan that had the mishap does. */
  readonly culprit?: Member;
}

function suspend({ suspensions }: Eligibility, culprit: Member, message: string): Consequence {
  suspensions.suspend(culprit, message);
  return { message, cause: "step", culprit };
}

function blameLink(
  { plan, index, reason, peer }: Mishap,
  ring: Ring,
  fleet: Fleet,
  eligibility: Eligibility,
): Consequence {
  const from = index === undefined ? undefined : plan.stages[index].node;
  const next = index === undefined ? plan.stages[0].node : nextAfter(plan, index);
  const to = peer === undefined ? next : plan.stages.find(({ node }) => node.id === peer)?.node;
  const source = from ? nodeLabel(from.id) : "the gateway";
  const target = to ? nodeLabel(to.id) : peer === undefined ? "the gateway" : "its group";
  if (plan === ring.current || !from) {
    // No one is blamed yet: the next plan's link checks tell a lost node from a lost connection.
    return { message: `the link from ${source} to ${target} broke (${reason})`, cause: "link" };
  }
  if (!to) return suspend(eligibility, from, `${source} cannot send results to the gateway: ${reason}`);
  const message = describeBrokenLink(source, target, formatAddress(to.address), reason);
  fleet.links.markBroken(from, to, message);
  return { message, cause: "link" };
}

/** Records the fault against a node or a link. */
export function blame(mishap: Mishap, ring: Ring, fleet: Fleet, eligibility: Eligibility): Consequence {
  const { plan, index, kind, reason } = mishap;
  if (kind === Failure_Kind.LINK || index === undefined) return blameLink(mishap, ring, fleet, eligibility);
  const stage = plan.stages[index];
  const { node, layers } = stage;
  const name = nodeLabel(node.id);
  if (kind === Failure_Kind.STEP) return suspend(eligibility, node, `${name} failed a step: ${reason}`);
  if (kind !== Failure_Kind.MEMORY) {
    return suspend(eligibility, node, `${name} cannot load layers ${formatLayers(layers)}: ${reason}`);
  }
  const { effect } = eligibility.limits.impose(plan, stage, fleet.clock.nowMs());
  return { message: `${name} ran out of memory, so ${effect}: ${reason}`, cause: "memory", culprit: node };
}
