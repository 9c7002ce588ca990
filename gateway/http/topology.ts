// The body of GET /v1/topology.
import type { TopologyView } from "../../shared/topology-view.js";
import { type ClusterMonitor, loadView } from "../cluster/monitor.js";
import type { Catalog } from "../models/catalog.js";
import type { ServedModel } from "../models/served-model.js";

type Totals = TopologyView["totals"];
export type ModelTopology = Omit<TopologyView, "rings" | "training">;

function totalsOf({ queue: { tally }, deployment }: ServedModel, monitor: ClusterMonitor): Totals {
  return {
    prompt_tokens: tally.promptTokens,
    generated_tokens: tally.generatedTokens,
    cached_tokens: tally.cachedTokens,
    drafted_tokens: tally.draftedTokens,
    accepted_draft_tokens: tally.acceptedDraftTokens,
    recoveries: monitor.recoveriesOf(deployment),
  };
}

function added(a: Totals, b: Totals): Totals {
  return {
    prompt_tokens: a.prompt_tokens + b.prompt_tokens,
    generated_tokens: a.generated_tokens + b.generated_tokens,
    cached_tokens: a.cached_tokens + b.cached_tokens,
    drafted_tokens: a.drafted_tokens + b.drafted_tokens,
    accepted_draft_tokens: a.accepted_draft_tokens + b.accepted_draft_tokens,
    recoveries: a.recoveries + b.recoveries,
  };
}

/** The top level of the topology, as it would be if this were the only model. */
export function modelTopology(served: ServedModel, monitor: ClusterMonitor): ModelTopology {
  const { name, quant, layers, text, queue, deployment } = served;
  return {
    model: name,
    quant,
    layers,
    context_tokens: text.contextTokens,
    chat: text.chatTemplate !== undefined,
    ...monitor.view(deployment),
    ...(queue.isDraining && { state: "draining" }),
    load: loadView(queue.load),
    totals: totalsOf(served, monitor),
  };
}

export class Topology {
  private readonly counted: Set<ServedModel>;
  /** Of the models that have gone. Clients take rates from the totals, so these must never fall. */
  private pastTotals: Totals | undefined;

  constructor(
    private readonly catalog: Catalog,
    private readonly monitor: ClusterMonitor,
  ) {
    this.counted = new Set(catalog.served);
    catalog.on("added", (served) => this.counted.add(served));
    catalog.on("removed", (served) => {
      if (this.counted.delete(served)) this.pastTotals = this.totalsWith([served]);
    });
  }

  view(): Omit<TopologyView, "training"> {
    const { catalog, monitor } = this;
    const rings = catalog.served.flatMap(({ deployment, queue, draft }) => [
      ...monitor.ringViews(deployment, (ring) => queue.loadOf(ring)),
      ...(draft ? monitor.ringViews(draft.deployment, () => draft.ring.engine.load) : []).map((view) => ({
        ...view,
        drafts_for: deployment.name,
      })),
    ]);
    return { ...modelTopology(catalog.default, monitor), totals: this.totalsWith([...this.counted]), rings };
  }

  private totalsWith(models: readonly ServedModel[]): Totals {
    const parts = models.map((served) => totalsOf(served, this.monitor));
    return (this.pastTotals ? [this.pastTotals, ...parts] : parts).reduce(added);
  }
}
