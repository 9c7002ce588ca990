import { Command } from "@commander-js/extra-typings";
import { counted, formatBytes } from "../../shared/format.js";
import { formatLayers } from "../../shared/model/layers.js";
import { type NodeView, type TopologyView, topologyView } from "../../shared/topology-view.js";
import { urlFlags, withGroups } from "../options.js";
import { Terminal, table } from "../terminal.js";

const HEADINGS = ["NODE", "LAYERS", "DEVICE", "MEMORY", "BUSY", "STEP", "LINK", "ADDRESS", ""];

const percent = (part: number, whole: number): string => `${Math.round((100 * part) / (whole || 1))}%`;
const duration = (ms: number | null): string => (ms === null ? "-" : `${ms.toFixed(ms < 10 ? 1 : 0)} ms`);

function rowOf({ id, layers, device, memory, busy, step_ms, link_ms, address, problem, download }: NodeView): string[] {
  const fetching =
    download && `fetched ${percent(download.done_bytes, download.total_bytes)} of ${formatBytes(download.total_bytes)}`;
  return [
    id,
    layers ? formatLayers(layers) : "standby",
    device,
    `${layers ? formatBytes(memory.planned_bytes) : "none"} of ${formatBytes(memory.limit_bytes)}`,
    busy === null ? "-" : percent(busy, 1),
    duration(step_ms),
    duration(link_ms),
    address,
    problem ?? fetching ?? "",
  ];
}

function linesOf({ model, quant, context_tokens, state, reason, nodes, load, totals, events }: TopologyView): string[] {
  const fault = events.findLast(({ kind }) => kind === "fault");
  return [
    `${model} (${quant}, context ${context_tokens} tokens): ${state}${reason ? `; ${reason}` : ""}`,
    ...(nodes.length > 0 ? ["", ...table([HEADINGS, ...nodes.map(rowOf)]), ""] : []),
    `${load.running} running, ${load.waiting} waiting; KV ${percent(load.used_pages, load.pages)} used; ${counted(totals.generated_tokens, "token")} generated`,
    ...(fault ? [`Last fault, at ${new Date(fault.time).toISOString()}: ${fault.text}`] : []),
  ];
}

export function statusCommand(): Command {
  return withGroups(new Command("status"), [urlFlags])
    .description("show a running ring's nodes and load")
    .option("--json", "print it as JSON")
    .action(async ({ url, apiKey, json }) => {
      const { GatewayHttp } = await import("../../client/http.js");
      const view = await new GatewayHttp(url, apiKey).call("GET", "/v1/topology", topologyView);
      if (json) console.log(JSON.stringify(view));
      else new Terminal().say(...linesOf(view));
    });
}
