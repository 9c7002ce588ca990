// GET /metrics, for Prometheus, and the metrics that count events as they happen.
import type { FastifyInstance } from "fastify";
import { Counter, collectDefaultMetrics, exponentialBuckets, Histogram, Registry } from "prom-client";
import type { Deployment } from "../../cluster/deployment.js";
import type { ServedModel } from "../../models/served-model.js";
import type { Serving } from "../info.js";
import { documented } from "../openapi.js";
import { onOutcome } from "../outcome.js";
import { metricsIn, readMetrics } from "./metric-readings.js";

type Labels = Partial<Record<string, string | number>>;

async function dropSeries(metric: Counter | Histogram, isGone: (labels: Labels) => boolean): Promise<void> {
  for (const { labels } of (await metric.get()).values) {
    // A histogram lists each of its buckets, under a label that is not the series' own.
    const { le, ...own } = labels;
    if (isGone(own)) metric.remove(own);
  }
}

function countEvents(app: FastifyInstance, { catalog, monitor }: Serving): Registry {
  const registry = new Registry();
  const named = metricsIn(registry);
  /** 1 ms to 9 minutes. */
  const histogram = (name: string, help: string, ...labels: string[]): Histogram =>
    new Histogram({ ...named(name, help, "model", ...labels), buckets: exponentialBuckets(0.001, 2, 20) });

  const firstToken = histogram("time_to_first_token_seconds", "From admission to the first token, queueing included");
  const gaps = histogram("token_gap_seconds", "Between one step's tokens and the next's");
  const recovery = histogram("recovery_seconds", "From noticing a fault to serving again");
  const steps = histogram("node_step_seconds", "A node's time for one step", "node");
  const swaps = new Counter(named("model_swaps_total", "Times that a model made way for another", "model"));
  const requests = new Counter(
    named("requests_total", "HTTP requests that have ended", "route", "status", "error", "model"),
  );

  /** The only values that the `model` label takes. */
  const names = new Map<Deployment, string>();
  function watch({ name: model, queue, deployment }: ServedModel): void {
    names.set(deployment, model);
    for (const each of [firstToken, gaps, recovery]) each.zero({ model });
    swaps.inc({ model }, 0);
    queue.on("firstToken", (ms) => firstToken.observe({ model }, ms / 1000));
    queue.on("gap", (ms) => gaps.observe({ model }, ms / 1000));
    // A model for which there has never been room is `swapped` too, but has given nothing up.
    let wasPlaced = deployment.isLive;
    deployment.on("live", () => (wasPlaced = true));
    deployment.on("swapped", () => {
      if (wasPlaced) swaps.inc({ model });
      wasPlaced = false;
    });
  }
  catalog.served.forEach(watch);
  catalog.on("added", watch);
  catalog.on("removed", ({ name, deployment }) => {
    names.delete(deployment);
    for (const metric of [firstToken, gaps, recovery, steps, swaps, requests])
      void dropSeries(metric, ({ model }) => model === name);
  });

  monitor.on("recovered", (deployment, ms) => {
    const model = names.get(deployment);
    if (model !== undefined) recovery.observe({ model }, ms / 1000);
  });
  monitor.on("steps", (deployment, node, durationsMs) => {
    const model = names.get(deployment);
    if (model !== undefined) for (const ms of durationsMs) steps.observe({ model, node }, ms / 1000);
  });
  // Pods come and go under ever new names, so a node's series must go with it.
  monitor.on("event", () => {
    const present = monitor.nodeIds;
    void dropSeries(steps, ({ node }) => !present.includes(String(node)));
  });
  onOutcome(app, (_request, { route, status, error = "", model }) => {
    // The request that unloads a model ends after that model's series have been dropped.
    const base = catalog.opened.find(({ name }) => name === model)?.adapter?.base ?? model;
    const isServed = base !== undefined && [...names.values()].includes(base);
    requests.inc({ route, status, error, ...(isServed && { model: base }) });
  });
  return registry;
}

export function metricsRoutes(app: FastifyInstance, serving: Serving): void {
  const counted = countEvents(app, serving);
  collectDefaultMetrics({ register: counted, eventLoopMonitoringPrecision: 100 });
  app.get("/metrics", documented("Prometheus metrics", { mediaType: "text/plain" }), (_request, reply) => {
    reply.type(counted.contentType);
    return Registry.merge([readMetrics(serving), counted]).metrics();
  });
}
