// Tells each node which layers to put on disk ahead of need: those that it would hold if any one other node were lost.
// A loss that the survivors lack the memory to cover adds nothing, so a model that needs every node is fetched once.
import type { Prefetch, SlicedRange } from "../../shared/generated/ring_service.js";
import type { LayerRange } from "../../shared/model/layers.js";
import type { CancelTimer, Clock } from "../clock.js";
import type { Member } from "../ring/member.js";
import type { Arrangement, Plan } from "../ring/plan.js";
import type { Eligible } from "./eligibility.js";

/** One range for each layer, those nearest to the node's own first: most losses move a range's ends only a little. */
function nearestFirst(layers: ReadonlySet<number>, own: LayerRange | undefined): LayerRange[] {
  const distance = (layer: number): number => (own ? Math.max(0, own.start - layer, layer + 1 - own.end) : 0);
  return [...layers].sort((a, b) => distance(a) - distance(b) || a - b).map((start) => ({ start, end: start + 1 }));
}

export class Prefetcher {
  /** The epoch and nodes of the current orders. They are not repeated, since that would restart their downloads. */
  private subject = "";
  private cancel: CancelTimer | undefined;

  constructor(
    private readonly clock: Clock,
    private readonly order: (member: Member, prefetch: Omit<Prefetch, "model">) => void,
  ) {}

  /** Calls `place` once in each turn of the event loop, since it takes as many calls as there are stages. */
  start(
    { epoch, stages }: Plan,
    nodes: readonly Eligible[],
    place: (survivors: readonly Eligible[]) => Arrangement | undefined,
  ): void {
    const subject = [epoch, ...nodes.map(({ member }) => member.instance)].join();
    if (subject === this.subject) return;
    this.stop();
    this.subject = subject;
    const wanted = new Map(nodes.map(({ member }) => [member, new Set<number>()]));
    const slicesOf = new Map(nodes.map(({ member }): [Member, SlicedRange[]] => [member, []]));
    const orderAll = (): void => {
      // A reserve would convert most of the model into a second layout, for a loss that may never come.
      for (const { member } of nodes.filter(({ reserveFor }) => !reserveFor)) {
        const ranges = nearestFirst(
          wanted.get(member) ?? new Set(),
          stages.find(({ node }) => node === member)?.layers,
        );
        const slices = slicesOf.get(member) ?? [];
        if (ranges.length + slices.length > 0) this.order(member, { ranges, slices });
      }
    };
    const consider = (lost: number): void => {
      const survivors = nodes.filter(({ member }) => member !== stages[lost].node);
      for (const { node, layers, slice } of place(survivors)?.stages ?? []) {
        if (slice) slicesOf.get(node)?.push({ layers, start: slice.start, end: slice.end });
        else for (let layer = layers.start; layer < layers.end; layer++) wanted.get(node)?.add(layer);
      }
      this.cancel = this.clock.after(0, lost + 1 < stages.length ? () => consider(lost + 1) : orderAll);
    };
    this.cancel = this.clock.after(0, () => consider(0));
  }

  /** Must come before any other order about the model, which a late prefetch would cancel. */
  stop(): void {
    this.cancel?.();
    this.subject = "";
  }
}
