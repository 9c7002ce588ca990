// Placement with tensor-parallel groups. Each group stands in for one large node, so that layers and the context are
// chosen as ever. It is pure.
import { twoFigures } from "../../shared/format.js";
import { type Footprint, rangeBytes } from "../../shared/model/footprint.js";
import { fractionOf, type Portion } from "../../shared/model/portion.js";
import { DIRECT_CALL_TOKENS } from "../../shared/step-limits.js";
import { sum } from "../../shared/sum.js";
import type { GroupingView } from "../../shared/topology-view.js";
import { shareMemory } from "./budgets.js";
import { layerTimesOf, type Share, tokenMsOf } from "./group-times.js";
import { divide, formGroups, type Recruit } from "./groups.js";
import type { Candidate, Fit, Grouping } from "./placement.js";
import { footprintOn, leastKvTokens, type Requirements } from "./requirements.js";
import type { Slicing } from "./slicing.js";
import { speedsOf } from "./speeds.js";

/** A prediction is not exact, so a smaller gain than this may be a loss. */
const LEAST_GAIN = 1.1;

/** Finds the best fit on whatever stands for nodes. */
type Fitter = <Node extends Candidate>(nodes: readonly Node[]) => Fit<Node> | undefined;

interface Rated<Node> extends Candidate, Omit<Recruit, "memory"> {
  readonly given: Node;
  /** Its share of the memory that it may have in common with others. */
  readonly bytes: number;
}

type Team<Node> = Candidate & { readonly members: readonly Share<Rated<Node>>[] };

function rate<Node extends Candidate>(
  nodes: readonly Node[],
  requirements: Requirements,
  parts: number,
): Rated<Node>[] {
  const { cpu } = requirements.footprints;
  const wholeBytes = rangeBytes(cpu, { start: 0, end: cpu.layers }, leastKvTokens(requirements) + DIRECT_CALL_TOKENS);
  const ownBytes = cpu.scratchBytes + cpu.embeddingBytes;
  const [budgets, speeds] = [shareMemory(nodes.map(({ memory }) => memory)), speedsOf(nodes)];
  return nodes.map((given, index) => ({
    ...given,
    given,
    flops: speeds[index],
    bytes: budgets[index],
    capacity: (parts * Math.max(1, budgets[index] - ownBytes)) / (wholeBytes - ownBytes),
  }));
}

/** The most that a slice takes of any layer. It may be rounded otherwise, and has all of a layer's norms. */
function memoryShareOf(own: Footprint, whole: Footprint, slice: Portion | undefined): number {
  return Math.max(fractionOf(slice), ...own.blocks.map(({ bytes }, layer) => bytes / whole.blocks[layer].bytes));
}

function teamOf<Node>(
  members: readonly Share<Rated<Node>>[],
  id: string,
  requirements: Requirements,
  slicing: Slicing,
): Team<Node> {
  const [{ node: first }] = members;
  if (members.length === 1) return { ...first, members, memory: [{ id, bytes: first.bytes }] };
  const { footprints, tensorParallel } = requirements;
  const own = members.map(({ node, slice }) => footprintOn(node, requirements, slice));
  const shares = members.map(({ slice }, at) => memoryShareOf(own[at], footprints.cpu, slice));
  const gain = layerTimesOf([{ node: first }], slicing).decodeMs / layerTimesOf(members, slicing).decodeMs;
  return {
    device: "cpu",
    threads: sum(members.map(({ node }) => node.threads)),
    flops: tensorParallel ? sum(members.map(({ node }) => node.flops)) : gain * first.flops,
    required: members.some(({ node }) => node.required),
    memory: [{ id, bytes: Math.floor(Math.min(...members.map(({ node }, at) => node.bytes / shares[at]))) }],
    members,
    asGroup: {
      firstShare: shares[0],
      leastShare: Math.min(...shares),
      headBytes: Math.max(...own.map(({ headBytes }, at) => headBytes / shares[at])),
    },
  };
}

function fitTeams<Node>(
  rated: readonly Rated<Node>[],
  groups: readonly Share<Rated<Node>>[][],
  teamFor: (members: readonly Share<Rated<Node>>[], id: string) => Team<Node>,
  fitOn: Fitter,
): Fit<Node> | undefined {
  const teams = rated.flatMap((node, index) => {
    const members = groups.find((group) => group.some((member) => member.node === node)) ?? [{ node }];
    return members[0].node === node ? teamFor(members, String(index)) : [];
  });
  const found = fitOn(teams);
  const stages = found?.stages.flatMap(({ node: { members }, layers }) =>
    members.map(({ node, slice }) => ({ node: node.given, layers, slice })),
  );
  return found && stages && { ...found, stages };
}

function whyNoGain<Node>(able: readonly Rated<Node>[], slicing: Slicing): string {
  const pair = able.toSorted((a, b) => b.flops - a.flops).slice(0, 2);
  const [aloneMs, pairMs] = [[{ node: pair[0] }], divide(pair, slicing.parts)].map(
    (members) => layerTimesOf(members, slicing).decodeMs,
  );
  if (!Number.isFinite(pairMs)) return "its nodes or their links have not been measured";
  return `no group is predicted to pay: a layer takes ${twoFigures(aloneMs)} ms on the fastest node, and ${twoFigures(pairMs)} ms on the two fastest`;
}

/** What `fitOn` finds, with groups where they are asked for or are predicted to pay. */
export function fitInGroups<Node extends Candidate>(
  nodes: readonly Node[],
  requirements: Requirements,
  fitOn: Fitter,
): Fit<Node> | undefined {
  const plain = fitOn(nodes);
  const { slicing, tensorParallel } = requirements;
  if (!plain || !slicing || (nodes.length < 2 && !tensorParallel)) return plain;
  const plainFor = (whyPlain: string): Fit<Node> => ({ ...plain, grouping: { whyPlain } });
  if (typeof slicing === "string") return plainFor(slicing);
  const rated = rate(nodes, requirements, slicing.parts);
  const able = rated.filter(({ device, pinned }) => device === "cpu" && !pinned);
  if (able.length < 2) return plainFor("a group needs two CPU nodes whose layers are not pinned");

  const groups = formGroups(able, slicing, tensorParallel);
  if (groups.length === 0) return plainFor(whyNoGain(able, slicing));
  const grouped = fitTeams(rated, groups, (members, id) => teamOf(members, id, requirements, slicing), fitOn);
  if (!grouped) return plainFor("its slices do not fit in the nodes' memory");
  if (!grouped.stages.some(({ slice }) => slice)) return plainFor("other nodes are faster than a group would be");
  const [plainMs, tokenMs] = [plain, grouped].map(({ stages }) => tokenMsOf(stages, slicing));
  const prediction = Number.isFinite(plainMs + tokenMs) ? { gain: plainMs / tokenMs, tokenMs } : undefined;
  if (!tensorParallel && (prediction?.gain ?? 0) < LEAST_GAIN) return plainFor(whyNoGain(able, slicing));
  return { ...grouped, grouping: { prediction } };
}

export function groupingView(grouping: Grouping | undefined): GroupingView | undefined {
  const { whyPlain, prediction } = grouping ?? {};
  return grouping && { reason: whyPlain, predicted_gain: prediction?.gain, predicted_token_ms: prediction?.tokenMs };
}
