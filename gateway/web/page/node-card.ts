// One node's figures. A card is updated in place, so that text selected in it stays selected.
import type { NodeView } from "../../../shared/topology-view.js";
import { html, setText } from "./dom.js";
import { describeLayers, formatBytes, formatMs, formatPercent, partOf, UNKNOWN } from "./format.js";
import { Gauge, isUnderWay } from "./gauge.js";
import type { Seat } from "./seating.js";

function roleOf({ node: { layers, slice, otherReplica, isInUse }, lost }: Seat, inRing: boolean): string {
  if (lost) return "Lost";
  if (layers) return describeLayers(layers) + (slice ? `, ${slice.end - slice.start}/${slice.of} of each` : "");
  if (otherReplica !== undefined) return `Replica ${otherReplica + 1}`;
  if (isInUse) return "Other models";
  return inRing ? "No layers yet" : "Standby";
}

export class NodeCard {
  private readonly name = html("bdi");
  private readonly role = html("span", "node-role");
  private readonly device = html("p", "node-device");
  private readonly work = new Gauge();
  private readonly memory = new Gauge();
  private readonly details = html("p", "node-details");
  private readonly problem = html("p", "node-problem");
  private readonly link = html("p");
  readonly element = html("li", "node", [
    html("p", "node-head", [html("strong", "node-name", [this.name]), " ", this.role]),
    this.device,
    html("div", "gauges", [this.work.element, this.memory.element]),
    this.details,
    this.link,
    this.problem,
  ]);

  show(seat: Seat, inRing: boolean): void {
    const { node, lost, held, colour } = seat;
    const { layers, memory } = node;
    this.element.dataset.colour = String(colour);
    this.element.dataset.kind = lost ? "lost" : layers || node.otherReplica !== undefined ? "holder" : "standby";
    setText(this.name, node.id);
    this.name.title = node.id;
    setText(this.role, roleOf(seat, inRing));
    this.device.title = [node.device.toUpperCase().replace("WEBGPU", "WebGPU"), node.chip].filter(Boolean).join(" · ");
    setText(this.device, this.device.title);

    this.showWork(node);
    this.memory.show(
      "Memory",
      partOf(memory.planned_bytes, memory.limit_bytes),
      memory.planned_bytes / memory.limit_bytes,
    );
    const resident = memory.rss_bytes !== null && `${formatBytes(memory.rss_bytes)} resident`;
    const step = layers && node.step_ms !== null && `${formatMs(node.step_ms)} a step`;
    setText(this.details, [resident, step].flatMap((part) => (part ? part.replaceAll(" ", "\u00a0") : [])).join(" · "));
    this.element.title = node.address;

    const loss = held ? `Held ${describeLayers(held).toLowerCase()}` : "";
    setText(this.problem, lost ? loss : (node.problem ?? ""));
    // In the ring the track shows the delay, to those who can see it.
    this.link.className = inRing ? "unseen" : "node-link";
    const to = inRing ? "the next hop" : "the gateway";
    setText(this.link, lost || node.link_ms === null ? "" : `${formatMs(node.link_ms)} to ${to}`);
  }

  private showWork({ download, busy }: NodeView): void {
    if (isUnderWay(download)) this.work.showDownload(download);
    else this.work.show("Busy", busy === null ? UNKNOWN : formatPercent(busy), busy ?? 0);
  }
}
