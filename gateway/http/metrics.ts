// GET /metrics, for Prometheus.
import type { FastifyInstance } from "fastify";
import { Counter, collectDefaultMetrics, exponentialBuckets, Gauge, Histogram, Registry } from "prom-client";
import type { NodeView, TopologyView } from "../../shared/topology-view.js";
import type { Served } from "./generation.js";
import { topologyOf } from "./info.js";
import { onOutcome } from "./outcome.js";

type Reading<Of> = readonly [name: string, help: string, read: (of: Of) => number | null];

const seconds = (ms: number | null): number | null => ms && ms / 1000;

const GAUGES: readonly Reading<TopologyView>[] = [
  ["ready", "1 while the ring can serve", ({ state }) => Number(state === "ready")],
  ["nodes", "Nodes that have joined", ({ nodes }) => nodes.length],
  ["sequences_running", "Sequences that hold KV pages", ({ load }) => load.running],
  ["sequences_waiting", "Sequences in the queue", ({ load }) => load.waiting],
  ["kv_pages", "Pages in the KV pool", ({ load }) => load.pages],
  ["kv_pages_used", "Pages that running sequences hold", ({ load }) => load.used_pages],
  ["kv_pages_cached", "Idle pages kept for their prefixes", ({ load }) => load.cached_pages],
];

const COUNTERS: readonly Reading<TopologyView["totals"]>[] = [
  ["prompt_tokens_total", "Prompt tokens admitted, for each choice", (totals) => totals.prompt_tokens],
  ["cached_prompt_tokens_total", "Prompt tokens found in the prefix cache", (totals) => totals.cached_tokens],
  ["generated_tokens_total", "Tokens generated", (totals) => totals.generated_tokens],
  ["draft_tokens_total", "Tokens guessed ahead", (totals) => totals.drafted_tokens],
  ["accepted_draft_tokens_total", "Guesses that were right", (totals) => totals.accepted_draft_tokens],
  ["recoveries_total", "Times that the ring served again after a fault", (totals) => totals.recoveries],
];

const NODE_GAUGES: readonly Reading<NodeView>[] = [
  ["node_layers", "Layers that a node holds", ({ layers }) => (layers ? layers.end - layers.start : 0)],
  ["node_busy_ratio", "Share of the last second spent running steps", ({ busy }) => busy],
  ["node_link_seconds", "Round trip to the next hop", ({ link_ms }) => seconds(link_ms)],
  ["node_resident_memory_bytes", "The node process's main memory", ({ memory }) => memory.rss_bytes],
  ["node_planned_memory_bytes", "Memory that the plan gives a node", ({ memory }) => memory.planned_bytes],
];

export function metricsRoutes(app: FastifyInstance, served: Served): void {
  const { engine, monitor } = served;
  const registry = new Registry();
  const named = (name: string, help: string, ...labelNames: string[]) => ({
    name: `ringlet_${name}`,
    help,
    labelNames,
    registers: [registry],
  });
  /** 1 ms to 9 minutes. */
  const histogram = (name: string, help: string, ...labels: string[]): Histogram =>
    new Histogram({ ...named(name, help, ...labels), buckets: exponentialBuckets(0.001, 2, 20) });

  const firstToken = histogram("time_to_first_token_seconds", "From admission to the first token, queueing included");
  const gaps = histogram("token_gap_seconds", "Between one step's tokens and the next's");
  const recovery = histogram("recovery_seconds", "From noticing a fault to serving again");
  const steps = histogram("node_step_seconds", "A node's time for one step", "node");
  const requests = new Counter(named("requests_total", "HTTP requests that have ended", "route", "status", "error"));
  const gauges = GAUGES.map(([name, help, read]) => ({ read, metric: new Gauge(named(name, help)) }));
  const counters = COUNTERS.map(([name, help, read]) => ({ read, metric: new Counter(named(name, help)) }));
  const nodeGauges = NODE_GAUGES.map(([name, help, read]) => ({ read, metric: new Gauge(named(name, help, "node")) }));
  collectDefaultMetrics({ register: registry, eventLoopMonitoringPrecision: 100 });

  const timedNodes = new Set<string>();
  engine.on("firstToken", (ms) => firstToken.observe(ms / 1000));
  engine.on("gap", (ms) => gaps.observe(ms / 1000));
  monitor.on("recovered", (ms) => recovery.observe(ms / 1000));
  monitor.on("steps", (node, durationsMs) => {
    timedNodes.add(node);
    for (const ms of durationsMs) steps.observe({ node }, ms / 1000);
  });
  // Pods come and go under ever new names, so a node's series must go with it.
  monitor.on("event", () => {
    const present = monitor.nodeIds;
    for (const node of timedNodes) if (!present.includes(node) && timedNodes.delete(node)) steps.remove({ node });
  });
  onOutcome(app, (_request, { route, status, error = "" }) => requests.inc({ route, status, error }));

  app.get("/metrics", (_request, reply) => {
    const view = topologyOf(served);
    for (const { metric, read } of gauges) metric.set(read(view) ?? 0);
    for (const { metric, read } of counters) {
      metric.reset();
      metric.inc(read(view.totals) ?? 0);
    }
    for (const { metric, read } of nodeGauges) {
      metric.reset();
      for (const node of view.nodes) {
        const value = read(node);
        if (value !== null) metric.set({ node: node.id }, value);
      }
    }
    reply.type(registry.contentType);
    return registry.metrics();
  });
}
