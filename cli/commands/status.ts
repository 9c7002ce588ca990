import { Command } from "@commander-js/extra-typings";
import { mayDo, readModelCards } from "../../client/models.js";
import { counted, formatBytes } from "../../shared/format.js";
import type { ModelCard } from "../../shared/model-view.js";
import { type NodeView, type RingView, type TopologyView, topologyView } from "../../shared/topology-view.js";
import type { RunView } from "../../shared/training/views.js";
import { describeHolding, groupingLines } from "../describe-groups.js";
import { titleOf } from "../model-facts.js";
import { urlFlags, withGroups } from "../options.js";
import { Terminal, table } from "../terminal.js";

const HEADINGS = ["NODE", "LAYERS", "DEVICE", "MEMORY", "BUSY", "STEP", "LINK", "ADDRESS", ""];

const percent = (part: number, whole: number): string => `${Math.round((100 * part) / (whole || 1))}%`;
const duration = (ms: number | null): string => (ms === null ? "-" : `${ms.toFixed(ms < 10 ? 1 : 0)} ms`);

function rowOf({
  id,
  layers,
  slice,
  device,
  memory,
  busy,
  step_ms,
  link_ms,
  address,
  problem,
  download,
}: NodeView): string[] {
  const fetching =
    download && `fetched ${percent(download.done_bytes, download.total_bytes)} of ${formatBytes(download.total_bytes)}`;
  return [
    id,
    layers ? describeHolding(layers, slice) : "standby",
    device,
    `${layers ? formatBytes(memory.planned_bytes) : "none"} of ${formatBytes(memory.limit_bytes)}`,
    busy === null ? "-" : percent(busy, 1),
    duration(step_ms),
    duration(link_ms),
    address,
    problem ?? fetching ?? "",
  ];
}

function nodeTable(nodes: readonly NodeView[]): string[] {
  return nodes.length > 0 ? table([HEADINGS, ...nodes.map(rowOf)]) : [];
}

/** A model that does not generate reads each input whole, so it has no KV worth reporting. */
function loadLine({ running, waiting, used_pages, pages }: RingView["load"], card: ModelCard): string {
  const kv = mayDo(card, "completion") ? `; KV ${percent(used_pages, pages)} used` : "";
  return `${running} running, ${waiting} waiting${kv}`;
}

function stateText({ state, reason }: { state: string; reason?: string }): string {
  return reason ? `${state}; ${reason}` : state;
}

function adviceLines({ advice }: ModelCard): string[] {
  return advice ? [`Advice: ${advice}`] : [];
}

function oneRingLines(view: TopologyView, card: ModelCard): string[] {
  const { quant, context_tokens, nodes, load, totals } = view;
  const generated = mayDo(card, "completion") ? `; ${counted(totals.generated_tokens, "token")} generated` : "";
  return [
    `${titleOf({ ...card, quant, max_model_len: context_tokens })}: ${stateText(view)}`,
    ...(nodes.length > 0 ? ["", ...nodeTable(nodes), ""] : []),
    ...groupingLines(view.rings.at(0)?.tensor_parallel),
    loadLine(load, card) + generated,
    ...adviceLines(card),
  ];
}

/** A model that has not been opened has no ring. */
function modelLines(card: ModelCard, rings: readonly RingView[]): string[] {
  const heading = `${card.parent ? `${card.id} (adapter of ${card.parent})` : titleOf(card)}: ${stateText(card)}`;
  const ringLines = rings.flatMap((ring, index) => [
    ...(rings.length > 1 ? [`  Replica ${index + 1}: ${stateText(ring)}`] : []),
    ...nodeTable(ring.nodes),
    ...groupingLines(ring.tensor_parallel).map((line) => `  ${line}`),
    `  ${loadLine(ring.load, card)}`,
  ]);
  return [heading, ...ringLines, ...adviceLines(card)];
}

function manyRingLines({ state, rings, nodes }: TopologyView, cards: readonly ModelCard[]): string[] {
  const holders = new Set(rings.flatMap((ring) => ring.nodes.map(({ id }) => id)));
  const standbys = nodes.filter(({ id }) => !holders.has(id));
  const sections = [
    ...(state === "draining" ? [["The gateway is draining"]] : []),
    ...cards.map((card) =>
      modelLines(
        card,
        rings.filter(({ model }) => model === card.id),
      ),
    ),
    ...rings.flatMap((ring) =>
      ring.drafts_for ? [[`${ring.model}: ${stateText(ring)}`, ...nodeTable(ring.nodes)]] : [],
    ),
    ...(standbys.length > 0 ? [["Holding no layers:", ...nodeTable(standbys)]] : []),
  ];
  return sections.flatMap((lines, index) => (index === 0 ? lines : ["", ...lines]));
}

function trainingLine({ name, model, state, step, steps }: RunView): string {
  return `Training ${name} on ${model}: step ${step}${steps ? ` of ${steps}` : ""}${state === "paused" ? ", paused" : ""}`;
}

function linesOf(view: TopologyView, cards: readonly ModelCard[]): string[] {
  const fault = view.events.findLast(({ kind }) => kind === "fault");
  return [
    ...(cards.length > 1 || view.rings.length > 1 ? manyRingLines(view, cards) : oneRingLines(view, cards[0])),
    ...view.training.filter(({ state }) => state !== "finished").map(trainingLine),
    ...(fault ? [`Last fault, at ${new Date(fault.time).toISOString()}: ${fault.text}`] : []),
  ];
}

export function statusCommand(): Command {
  return withGroups(new Command("status"), [urlFlags])
    .description("show a running gateway's rings, with their nodes and load")
    .option("--json", "print it as JSON")
    .action(async ({ url, apiKey, json }) => {
      const { GatewayHttp } = await import("../../client/http.js");
      const http = new GatewayHttp(url, apiKey);
      const view = await http.call("GET", "/v1/topology", topologyView);
      if (json) console.log(JSON.stringify(view));
      else new Terminal().say(...linesOf(view, await readModelCards(http)));
    });
}
