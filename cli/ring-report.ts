// What a gateway tells the person who started it.

import type { Gateway } from "../gateway/gateway.js";
import { watchDownloads } from "../gateway/models/downloads.js";
import { replicaShortfall, type ServedModel } from "../gateway/models/served-model.js";
import { groupingView } from "../gateway/ring/grouped-fit.js";
import type { Plan } from "../gateway/ring/plan.js";
import { isRecurrent } from "../shared/model/tail.js";
import type { NodeView } from "../shared/topology-view.js";
import { describeHolding, groupingLines } from "./describe-groups.js";
import { curlLine } from "./first-request.js";
import { requantisedLines } from "./model-facts.js";
import { type Terminal, table } from "./terminal.js";

export interface ReportOptions {
  readonly url: string;
  readonly hasKey: boolean;
  /** Whether nodes from elsewhere may join. */
  readonly joinable: boolean;
}

function nodeRows(nodes: readonly NodeView[]): string[] {
  return table(
    nodes.map(({ id, layers, slice, device, address, problem }) => [
      id,
      layers ? `layers ${describeHolding(layers, slice)}` : "standby",
      device,
      address,
      problem ?? "",
    ]),
  );
}

/** Of several replicas, it lists only the nodes of the one that `plan` is for. */
function servingLines({ monitor }: Gateway, served: ServedModel, plan: Plan): string[] {
  const { name, deployment, checkpoint } = served;
  const pool = checkpoint.spec.encoder ? "no KV" : `KV pool ${plan.pages * plan.pageTokens} tokens`;
  const sizes = `context ${plan.contextTokens} tokens, ${pool}`;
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
    const { url, hasKey } = options;
    const page = `Watch the ring${catalog.firstFor("completion") ? ", and chat," : ""} at ${url}/`;
    const hints = ["Try:", `  ${curlLine(catalog.default, url, hasKey)}`, page];
    // This turn may yet print the last model's layers, or end the gateway because the default model has failed.
    setImmediate(() => {
      if (!catalog.isDraining) terminal.say(...modelRows(gateway), "", `Ready at ${url}/v1`, ...hints, "");
    });
  }
  catalog.on("change", announceOnceSettled);

  function watch(model: ServedModel): void {
    const said = new Set<string>();
    const { draft } = model;
    draft?.deployment.on("live", ({ stages }) => {
      terminal.say(
        `${draft.checkpoint.manifest.name} drafts for ${model.name}, on ${stages.map(({ node }) => node.id).join(", ")}`,
      );
    });
    model.deployment.on("live", (plan) => {
      verbose = true;
      terminal.say(...servingLines(gateway, model, plan), ...groupingLines(groupingView(plan.grouping)));
      const devices = plan.stages.map(({ node }) => node.device);
      const drafts = isRecurrent(model.checkpoint.spec)
        ? [`Drafts are off for ${model.name}, whose recurrent layers cannot take one back`]
        : [];
      for (const line of [...requantisedLines(model.checkpoint, model.quant, devices), ...drafts]) {
        if (!said.has(line)) terminal.say(line);
        said.add(line);
      }
      const shortfall = replicaShortfall(model);
      if (shortfall) terminal.warn(`${model.name}: ${shortfall}`);
    });
  }
  for (const model of catalog.served) watch(model);
  catalog.on("added", watch);
}
