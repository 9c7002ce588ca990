// One node's figures. A card is updated in place, so that text selected in it stays selected.
import type { NodeView } from "../../../shared/topology-view.js";
import { html, setText } from "./dom.js";
import { formatBytes, formatMs, formatPercent, UNKNOWN } from "./format.js";
import type { Seat } from "./seating.js";

class Gauge {
  private readonly label = html("span", "gauge-label");
  private readonly value = html("span", "gauge-value");
  private readonly fill = html("span");
  readonly element = html("p", "gauge", [this.label, " ", this.value, html("span", "gauge-bar", [this.fill])]);

  show(label: string, value: string, share: number): void {
    this.element.dataset.gauge = label;
    setText(this.label, label);
    setText(this.value, value);
    this.fill.style.width = `${100 * Math.min(1, share || 0)}%`;
  }
}

function describeLayers({ start, end }: NonNullable<NodeView["layers"]>): string {
  return end - start === 1 ? `Layer ${start}` : `Layers ${start}–${end - 1}`;
}

/** "12 of 90 MiB", or "12 MiB of 2.0 GiB". */
function partOf(bytes: number, totalBytes: number): string {
  const [part, total] = [formatBytes(bytes), formatBytes(totalBytes)];
  return `${bytes === 0 || part.slice(-3) === total.slice(-3) ? part.slice(0, -4) : part} of ${total}`;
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

  show({ node, lost, held, colour }: Seat, inRing: boolean): void {
    const { layers, memory } = node;
    this.element.dataset.colour = String(colour);
    this.element.dataset.kind = lost ? "lost" : layers ? "holder" : "standby";
    setText(this.name, node.id);
    this.name.title = node.id;
    setText(this.role, lost ? "Lost" : layers ? describeLayers(layers) : inRing ? "No layers yet" : "Standby");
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
    if (download && download.done_bytes < download.total_bytes) {
      const { done_bytes, total_bytes } = download;
      this.work.show("Download", partOf(done_bytes, total_bytes), done_bytes / total_bytes);
    } else this.work.show("Busy", busy === null ? UNKNOWN : formatPercent(busy), busy ?? 0);
  }
}
