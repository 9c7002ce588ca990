// A machine that lends both its GPUs and its CPU runs a model on the faster of the two, and keeps the other in reserve,
// for a model that needs its memory. The two share cores and memory bandwidth, and a ring with a CPU in it takes
// prompts in the CPU's small chunks, so adding the slower one would not add its speed. It is pure.
import { outruns } from "../../shared/layer-times.js";
import type { Member } from "../ring/member.js";

interface Rated {
  readonly member: Member;
  readonly flops: number;
}

/** The device on the same machine for which `node` is in reserve, if it is. */
export function preferredTo<Node extends Rated>(node: Node, nodes: readonly Node[]): Node | undefined {
  const { group } = node.member;
  if (!group) return undefined;
  const siblings = nodes.filter(({ member }) => member.group?.id === group.id);
  const cpu = siblings.find(({ member }) => member.device === "cpu");
  const [gpu] = siblings.filter((each) => each !== cpu).sort((a, b) => b.flops - a.flops);
  if (!cpu || !gpu) return undefined;
  // A tie goes to the GPU, which leaves the cores to other work.
  if (outruns(cpu.flops, gpu.flops)) return node === cpu ? undefined : cpu;
  return node === cpu ? gpu : undefined;
}
