// Which nodes form tensor-parallel groups, and how a group divides a layer. It is pure.
import { replyTokenMs } from "../../shared/layer-times.js";
import { sum } from "../../shared/sum.js";
import { layerTimesOf, linkBetween, type Paced, type Share } from "./group-times.js";
import type { Slicing } from "./slicing.js";

/** One more member is one more that can fail, so it must make a layer this much quicker. */
const WORTH_A_MEMBER = 1.05;

export interface Recruit extends Paced {
  readonly flops: number;
  /** How many parts of the whole model its memory holds. It need not be a whole number. */
  readonly capacity: number;
}

/** Gives each part to the member that would finish it soonest and has room. If none has, it goes by memory alone. */
export function divide<Node extends Recruit>(members: readonly Node[], parts: number): Share<Node>[] {
  const counts = members.map(() => 1);
  for (let left = parts - members.length; left > 0; left--) {
    const times = members.map(({ flops, capacity }, at) =>
      counts[at] + 1 <= capacity ? (counts[at] + 1) / flops : Infinity,
    );
    const fullness = members.map(({ capacity }, at) => (counts[at] + 1) / capacity);
    const costs = times.some(Number.isFinite) ? times : fullness;
    counts[costs.indexOf(Math.min(...costs))]++;
  }
  return members.map((node, at) => {
    const start = sum(counts.slice(0, at));
    return { node, slice: { start, end: start + counts[at], of: parts } };
  });
}

/** The fastest node with the best partner, then with the best two, and so on. Each keeps the order of `nodes`. */
function growingGroups<Node extends Recruit>(nodes: readonly Node[], most: number, slicing: Slicing): Share<Node>[][] {
  const [first, ...others] = nodes.toSorted((a, b) => b.flops - a.flops);
  const groups: Share<Node>[][] = [[{ node: first }]];
  const team = new Set([first]);
  while (team.size < Math.min(most, nodes.length)) {
    // What a newcomer costs the group: its time for a part, and its slowest link.
    const costMs = (node: Node): number =>
      (node.pace?.decodeMs ?? Infinity) / slicing.parts +
      2 * Math.max(...[...team].map((member) => linkBetween(node, member).delayMs));
    const free = others.filter((node) => !team.has(node));
    team.add(free.reduce((best, node) => (costMs(node) < costMs(best) ? node : best)));
    groups.push(
      divide(
        nodes.filter((node) => team.has(node)),
        slicing.parts,
      ),
    );
  }
  return groups;
}

/** Of groups that grow from one node. None may make a request slower for its prompt's sake. */
function quickest<Node extends Recruit>([alone, ...larger]: readonly Share<Node>[][], slicing: Slicing): Share<Node>[] {
  const requestMs = replyTokenMs(layerTimesOf(alone, slicing));
  return larger.reduce((best, group) => {
    const times = layerTimesOf(group, slicing);
    const pays = WORTH_A_MEMBER * times.decodeMs < layerTimesOf(best, slicing).decodeMs;
    return pays && replyTokenMs(times) < requestMs ? group : best;
  }, alone);
}

/** With `size`, groups of that many, or one of as many as there are. Without it, those that are predicted to pay. */
export function formGroups<Node extends Recruit>(
  nodes: readonly Node[],
  slicing: Slicing,
  size?: number,
): Share<Node>[][] {
  // A member with no room for its part of every layer would limit the others too.
  const roomy = nodes.filter(({ capacity }) => capacity >= 1);
  let free = roomy.length >= Math.min(size ?? 2, slicing.parts) ? roomy : nodes;
  const most = Math.min(size ?? Infinity, slicing.parts, free.length);
  const groups: Share<Node>[][] = [];
  while (free.length >= Math.max(2, size ? most : 0)) {
    const growing = growingGroups(free, most, slicing);
    const chosen = size ? growing[most - 1] : quickest(growing, slicing);
    if (chosen.length > 1) groups.push(chosen);
    free = free.filter((node) => !chosen.some((member) => member.node === node));
  }
  return groups;
}
