// What a gateway tells the person who started it.

import type { Gateway } from "../gateway/gateway.js";
import { watchDownloads } from "../gateway/models/downloads.js";
import { replicaShortfall, type ServedModel } from "../gateway/models/served-model.js";
import type { Plan } from "../gateway/ring/plan.js";
import { formatLayers } from "../shared/model/layers.js";
import type { NodeView } from "../shared/topology-view.js";
import { type Terminal, table } from "./terminal.js";

export interface ReportOptions {
  readonly url: string;
  readonly hasKey: boolean;
  /** Whether nodes from elsewhere may join. */
  readonly joinable: boolean;
}

function nodeRows(nodes: readonly NodeView[]): string[] {
  return table(
    nodes.map(({ id, layers, device, address, problem }) => [
      id,
      layers ? `layers ${formatLayers(layers)}` : "standby",
      device,
      address,
      problem ?? "",
    ]),
  );
}

function curlLine(served: ServedModel, { url, hasKey }: ReportOptions): string {
  const windows = process.platform === "win32";
  const key = hasKey ? ` -H "Authorization: Bearer ${windows ? "%RINGLET_API_KEY%" : "$RINGLET_API_KEY"}"` : "";
  const [route, body] =
    served.text.chatTemplate === undefined
      ? ["completions", { prompt: "Once upon a time" }]
      : ["chat/completions", { messages: [{ role: "user", content: "Why is the sky blue?" }] }];
  // A small model rambles at the API's default temperature of 1.
  const json = JSON.stringify({ ...body, temperature: 0, max_tokens: 100 });
  // cmd.exe has no single quotes.
  return `curl ${url}/v1/${route}${key} -d ${windows ? JSON.stringify(json) : `'${json}'`}`;
}

/** Of several replicas, it lists only the nodes of the one that `plan` is for. */
function servingLines({ monitor }: Gateway, { name, text, deployment }: ServedModel, plan: Plan): string[] {
  const sizes = `context ${text.contextTokens} tokens, KV pool ${plan.pages * plan.pageTokens} tokens`;
  const plans = deployment.rings.flatMap((ring) => ring.plan ?? []);
  const { nodes } = monitor.view(deployment);
  if (plans.length < 2) return [`Serving ${name} (${sizes})`, ...nodeRows(nodes)];
  const own = nodes.filter(({ id }) => plan.stages.some(({ node }) => node.id === id));
  return [`Serving ${name} (replica ${plans.indexOf(plan) + 1} of ${plans.length}, ${sizes})`, ...nodeRows(own)];
}

/** Nothing, for a gateway with one model. */
function modelRows({ catalog }: Gateway): string[] {
  const cards = catalog.cards();
  return cards.length > 1 ? ["Models:", ...table(cards.map(({ id, state, reason = "" }) => [id, state, reason]))] : [];
}

export function reportRing(gateway: Gateway, terminal: Terminal, options: ReportOptions): void {
  const { catalog, monitor } = gateway;
  // A private ring's start either works or ends in one line; the steps on the way are noise.
  let verbose = options.joinable;
  monitor.on("event", ({ kind, text }) => {
    if (verbose && kind !== "ready") terminal[kind === "fault" ? "warn" : "say"](text);
  });

  watchDownloads(catalog, (doneBytes, totalBytes) => terminal.progress(doneBytes, totalBytes));

  function announceOnceSettled(): void {
    if (!catalog.isSettled) return;
    catalog.off("change", announceOnceSettled);
    const { url } = options;
    const hints = ["Try:", `  ${curlLine(catalog.default, options)}`, `Watch the ring, and chat, at ${url}/`];
    // This turn may yet print the last model's layers, or end the gateway because the default model has failed.
    setImmediate(() => {
      if (!catalog.isDraining) terminal.say(...modelRows(gateway), "", `Ready at ${url}/v1`, ...hints, "");
    });
  }
  catalog.on("change", announceOnceSettled);

  function watch(model: ServedModel): void {
    model.deployment.on("live", (plan) => {
      verbose = true;
      terminal.say(...servingLines(gateway, model, plan));
      const shortfall = replicaShortfall(model);
      if (shortfall) terminal.warn(`${model.name}: ${shortfall}`);
    });
  }
  for (const model of catalog.served) watch(model);
  catalog.on("added", watch);
}
