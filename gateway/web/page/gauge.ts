// A label, a figure and a bar.
import { html, setText } from "./dom.js";
import { partOf } from "./format.js";

interface Download {
  readonly done_bytes: number;
  readonly total_bytes: number;
}

export function isUnderWay(download: Download | undefined): download is Download {
  return download !== undefined && download.done_bytes < download.total_bytes;
}

export class Gauge {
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

  showDownload({ done_bytes, total_bytes }: Download): void {
    this.show("Download", partOf(done_bytes, total_bytes), done_bytes / total_bytes);
  }
}
