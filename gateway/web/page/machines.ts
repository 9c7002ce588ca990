// What each machine holds of each model. The chosen model is in the machine's colour, and the others are grey.
import type { NodeView, TopologyView } from "../../../shared/topology-view.js";
import type { Colours } from "./colours.js";
import { byId, html, setChildren, setText } from "./dom.js";
import { describeLayers, formatBytes, partOf } from "./format.js";
import { bytesOf, type Holding, holdingsOf } from "./snapshot.js";

function lineOf({ model, replica, layers, bytes }: Holding, chosen: string): HTMLElement {
  const which = replica === undefined ? "" : ` (replica ${replica + 1})`;
  return html("li", model === chosen ? "holding chosen" : "holding", [
    html("span", "holding-model", [html("bdi", "", [model]), which]),
    " ",
    html("span", "", [describeLayers(layers)]),
    " ",
    html("span", "", [formatBytes(bytes)]),
  ]);
}

function segmentOf({ model, bytes }: Holding, chosen: string, limitBytes: number): HTMLElement {
  const segment = html("span", model === chosen ? "chosen" : "");
  segment.style.width = `${(100 * bytes) / limitBytes}%`;
  return segment;
}

class MachineRow {
  private readonly memory = html("span", "machine-memory");
  private readonly bar = html("span", "machine-bar");
  private readonly list = html("ul", "holdings");
  readonly element = html("li", "machine");
  private shown = "";

  constructor(id: string) {
    const head = html("p", "machine-head", [html("strong", "", [html("bdi", "", [id])]), " ", this.memory]);
    this.element.append(head, this.bar, this.list);
  }

  show({ memory: { limit_bytes }, problem }: NodeView, holdings: readonly Holding[], chosen: string): void {
    // Rebuilding what has not changed would clear a selection.
    const shown = JSON.stringify([limit_bytes, problem, holdings, chosen]);
    if (shown === this.shown) return;
    this.shown = shown;
    setText(this.memory, partOf(bytesOf(holdings), limit_bytes));
    this.bar.replaceChildren(...holdings.map((holding) => segmentOf(holding, chosen, limit_bytes)));
    const lines = holdings.map((holding) => lineOf(holding, chosen));
    this.list.replaceChildren(...(lines.length > 0 ? lines : [html("li", "", [problem ?? "Holds no layers"])]));
  }
}

let rows = new Map<string, MachineRow>();

export function showMachines(topology: TopologyView, chosen: string, colours: Colours): void {
  const known = rows;
  rows = new Map();
  // By name, since the topology's order changes with the default model's ring.
  for (const node of topology.nodes.toSorted((a, b) => a.id.localeCompare(b.id, "en", { numeric: true }))) {
    const row = known.get(node.id) ?? new MachineRow(node.id);
    row.element.dataset.colour = String(colours.get(node.id));
    row.show(node, holdingsOf(topology, node.id), chosen);
    rows.set(node.id, row);
  }
  setChildren(
    byId("machines", HTMLElement),
    [...rows.values()].map(({ element }) => element),
  );
  byId("no-machines", HTMLElement).hidden = rows.size > 0;
}
