// Predicts how long a token takes on groups and on single nodes, from what the nodes have measured. It is pure.
import type { LayerTimes, LinkTimes } from "../../shared/generated/ring_service.js";
import type { LayerRange } from "../../shared/model/layers.js";
import { fractionOf, leads, type Portion } from "../../shared/model/portion.js";
import { sum } from "../../shared/sum.js";
import type { Slicing } from "./slicing.js";

/** Beside the link, an exchange takes the start of a run in each member, whose caches the weights have emptied. */
const EXCHANGE_MS = 0.25;
/** Each exchange waits for whichever member happened to be slowest. */
const STRAGGLING = 1.05;
/** Sending to one more member, and hearing from it. */
const FURTHER_MEMBER_MS = 0.05;

/** What a node has measured for one model. */
export interface Pace extends LayerTimes {
  /** How others' `links` name it. */
  readonly instance: string;
  readonly links: readonly LinkTimes[];
  /** A layer's time when all the nodes on its machine work on it. */
  readonly machineDecodeMs?: number;
}

export interface Paced {
  readonly pace?: Pace;
  /** The first is its machine's. */
  readonly memory: readonly { readonly id: string }[];
}

export interface Share<Node = Paced> {
  readonly node: Node;
  readonly slice?: Portion;
}

type Link = Omit<LinkTimes, "instance">;
const UNMEASURED: Link = { delayMs: Infinity, byteMs: Infinity };

export function linkBetween({ pace: a }: Paced, { pace: b }: Paced): Link {
  const from = (own?: Pace, other?: Pace): Link =>
    own?.links.find(({ instance }) => instance === other?.instance) ?? UNMEASURED;
  return from(a, b).delayMs < from(b, a).delayMs ? from(a, b) : from(b, a);
}

/** Every exchange waits for the slowest of a group's links. */
function worstLinkIn(members: readonly Share[]): Link {
  const links = members.flatMap((a, index) => members.slice(index + 1).map((b) => linkBetween(a.node, b.node)));
  return {
    delayMs: Math.max(0, ...links.map(({ delayMs }) => delayMs)),
    byteMs: Math.max(0, ...links.map(({ byteMs }) => byteMs)),
  };
}

/** The slowest member's, or the slowest machine's, since nodes on one machine share its memory's bandwidth. */
function computeMs(members: readonly Share[]): number {
  const times = members.map(({ node, slice }) => {
    const neighbours = members.filter((other) => other.node.memory[0].id === node.memory[0].id);
    const machineMs =
      neighbours.length > 1 ? neighbours.flatMap((other) => other.node.pace?.machineDecodeMs ?? []) : [];
    const together =
      machineMs.length > 0 ? Math.min(...machineMs) * sum(neighbours.map((other) => fractionOf(other.slice))) : 0;
    return Math.max(fractionOf(slice) * (node.pace?.decodeMs ?? Infinity), together);
  });
  return Math.max(...times);
}

/** For one stage, which may be a single node. Infinity where something has not been measured. */
export function layerTimesOf(members: readonly Share[], { hiddenBytes }: Slicing): LayerTimes {
  const prefillMs = Math.max(
    ...members.map(({ node, slice }) => fractionOf(slice) * (node.pace?.prefillMs ?? Infinity)),
  );
  const count = members.length;
  if (count === 1) return { decodeMs: computeMs(members), prefillMs };
  const { delayMs, byteMs } = worstLinkIn(members);
  const furtherMs = count > 2 ? (count - 2) * (FURTHER_MEMBER_MS + hiddenBytes * byteMs) : 0;
  const promptBytes = (hiddenBytes * 2 * (count - 1)) / count;
  // A layer has two exchanges.
  return {
    decodeMs: STRAGGLING * computeMs(members) + 2 * (EXCHANGE_MS + delayMs + furtherMs),
    prefillMs: prefillMs + 2 * promptBytes * byteMs,
  };
}

/** A list in which a group's members are neighbours, as each stage's members. */
export function byStage<Each extends { readonly slice?: Portion }>(all: readonly Each[]): Each[][] {
  const stages: Each[][] = [];
  for (const each of all) {
    if (leads(each.slice)) stages.push([each]);
    else stages[stages.length - 1].push(each);
  }
  return stages;
}

/** One stream's time for a token, at a short context. */
export function tokenMsOf(all: readonly (Share & { readonly layers: LayerRange })[], slicing: Slicing): number {
  const stages = byStage(all);
  const times = stages.map((members, index) => {
    const [{ node, layers, slice }] = members;
    const { delayMs, byteMs } = worstLinkIn(members);
    const layersMs = (layers.end - layers.start) * layerTimesOf(members, slicing).decodeMs;
    const startMs = slice ? EXCHANGE_MS + delayMs : 0;
    if (index + 1 < stages.length) {
      const hopMs = linkBetween(node, stages[index + 1][0].node).delayMs;
      return startMs + layersMs + (Number.isFinite(hopMs) ? hopMs : 0);
    }
    const headMs = (computeMs(members) * slicing.headBytes) / slicing.layerBytes;
    const gatherMs = slice ? startMs + (1 - fractionOf(slice)) * slicing.logitsBytes * byteMs : 0;
    return startMs + layersMs + headMs + gatherMs;
  });
  return sum(times);
}
