// The metrics that are read afresh for each scrape, and so keep no series of a model or a node that has gone.
import { Counter, Gauge, type GaugeConfiguration, Registry } from "prom-client";
import { modelState } from "../../../shared/model-view.js";
import type { NodeView, TopologyView } from "../../../shared/topology-view.js";
import type { ServedModel } from "../../models/served-model.js";
import type { PictureEncoder } from "../../pictures/picture-encoder.js";
import { type Serving, takesRequests } from "../info.js";
import { type ModelTopology, modelTopology } from "../topology.js";

type Reading<Of> = readonly [name: string, help: string, read: (of: Of) => number | null];

const seconds = (ms: number | null): number | null => ms && ms / 1000;

type ModelFigures = ModelTopology & { readonly served: ServedModel };

const GAUGES: readonly Reading<ModelFigures>[] = [
  [
    "ready",
    "1 while the model is ready, or swapped out until a request comes",
    ({ served }) => Number(takesRequests(served)),
  ],
  [
    "replicas_ready",
    "Replicas that serve",
    ({ served }) => served.deployment.rings.filter((ring) => ring.isLive).length,
  ],
  ["sequences_running", "Sequences that hold KV pages", ({ load }) => load.running],
  ["sequences_waiting", "Sequences in the queue", ({ load }) => load.waiting],
  ["kv_pages", "Pages in the KV pool", ({ load }) => load.pages],
  ["kv_pages_used", "Pages that running sequences hold", ({ load }) => load.used_pages],
  ["kv_pages_cached", "Idle pages kept for their prefixes", ({ load }) => load.cached_pages],
];

/** Only for models that have a tower. */
const PICTURE_COUNTERS: readonly Reading<PictureEncoder["tally"]>[] = [
  ["pictures_total", "Pictures in requests", ({ pictures }) => pictures],
  ["pictures_decoded_total", "Pictures that were new, and so were decoded", ({ decoded }) => decoded],
  ["picture_tiles_encoded_total", "Tiles that the tower has read", ({ encodedTiles }) => encodedTiles],
];

const COUNTERS: readonly Reading<TopologyView["totals"]>[] = [
  ["prompt_tokens_total", "Prompt tokens admitted, for each choice", (totals) => totals.prompt_tokens],
  ["cached_prompt_tokens_total", "Prompt tokens found in the prefix cache", (totals) => totals.cached_tokens],
  ["generated_tokens_total", "Tokens generated", (totals) => totals.generated_tokens],
  ["draft_tokens_total", "Tokens guessed ahead", (totals) => totals.drafted_tokens],
  ["accepted_draft_tokens_total", "Guesses that were right", (totals) => totals.accepted_draft_tokens],
  ["recoveries_total", "Times that the ring served again after a fault", (totals) => totals.recoveries],
];

const STAGE_GAUGES: readonly Reading<NodeView>[] = [
  ["node_layers", "Layers of a model that a node holds", ({ layers }) => (layers ? layers.end - layers.start : 0)],
  ["node_link_seconds", "Round trip to the next hop", ({ link_ms }) => seconds(link_ms)],
  ["node_planned_memory_bytes", "Memory that a model's plan gives a node", ({ memory }) => memory.planned_bytes],
];

/** These are the whole process's. With a series for each model, a sum would count them several times. */
const NODE_GAUGES: readonly Reading<NodeView>[] = [
  ["node_busy_ratio", "Share of the last second spent running steps", ({ busy }) => busy],
  ["node_resident_memory_bytes", "The node process's main memory", ({ memory }) => memory.rss_bytes],
];

type Definition = Pick<GaugeConfiguration<string>, "name" | "help" | "labelNames" | "registers">;

export function metricsIn(registry: Registry): (name: string, help: string, ...labelNames: string[]) => Definition {
  return (name, help, ...labelNames) => ({ name: `ringlet_${name}`, help, labelNames, registers: [registry] });
}

function setKnown(gauge: Gauge, labels: Record<string, string>, value: number | null): void {
  if (value !== null) gauge.set(labels, value);
}

export function readMetrics({ catalog, monitor }: Serving): Registry {
  const registry = new Registry();
  const named = metricsIn(registry);
  const views = catalog.served.map((served): ModelFigures => ({ ...modelTopology(served, monitor), served }));
  const { nodes } = modelTopology(catalog.default, monitor);

  new Gauge(named("nodes", "Nodes that have joined")).set(nodes.length);
  const states = new Gauge(named("model_state", "1 for the state that a model is in", "model", "state"));
  for (const card of catalog.cards())
    for (const state of modelState.options) states.set({ model: card.id, state }, Number(state === card.state));

  for (const [name, help, read] of GAUGES) {
    const gauge = new Gauge(named(name, help, "model"));
    for (const view of views) gauge.set({ model: view.model }, read(view) ?? 0);
  }
  for (const [name, help, read] of COUNTERS) {
    const counter = new Counter(named(name, help, "model"));
    for (const { model, totals } of views) counter.inc({ model }, read(totals) ?? 0);
  }
  const seeing = catalog.served.flatMap(({ name, pictures }) => (pictures ? { model: name, pictures } : []));
  for (const [name, help, read] of PICTURE_COUNTERS) {
    const counter = new Counter(named(name, help, "model"));
    for (const { model, pictures } of seeing) counter.inc({ model }, read(pictures.tally) ?? 0);
  }
  const cached = new Gauge(named("picture_cache_bytes", "Memory that holds recent pictures' features", "model"));
  for (const { model, pictures } of seeing) cached.set({ model }, pictures.cachedBytes);
  for (const [name, help, read] of STAGE_GAUGES) {
    const gauge = new Gauge(named(name, help, "model", "node"));
    for (const { model, nodes } of views)
      for (const node of nodes) setKnown(gauge, { model, node: node.id }, read(node));
  }
  for (const [name, help, read] of NODE_GAUGES) {
    const gauge = new Gauge(named(name, help, "node"));
    for (const node of nodes) setKnown(gauge, { node: node.id }, read(node));
  }
  return registry;
}
