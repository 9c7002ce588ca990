// Draws one replica of the chosen model, with a button for each of the others.
import type { ModelCard } from "../../../shared/model-view.js";
import type { Colours } from "./colours.js";
import { byId, html, setChildren, setText } from "./dom.js";
import { showRing } from "./ring.js";
import { Seating } from "./seating.js";
import { type DrawnRing, ringsOf, type Snapshot } from "./snapshot.js";
import { STATES } from "./state-labels.js";
import { showStatus } from "./status.js";

interface Replica {
  readonly ring: DrawnRing;
  readonly seating: Seating;
}

class ReplicaButton {
  private readonly state = html("span");
  readonly element = html("button", "replica");

  constructor(index: number, onPress: () => void) {
    this.element.append(`Replica ${index + 1}`, this.state);
    this.element.addEventListener("click", onPress);
  }

  show({ state }: DrawnRing, isDrawn: boolean): void {
    const { label, tone } = STATES[state];
    this.element.ariaPressed = String(isDrawn);
    this.element.dataset.tone = tone;
    this.state.className = state === "ready" ? "unseen" : "";
    setText(this.state, `(${label.toLowerCase()})`);
  }
}

export class RingPanel {
  private readonly switcher = byId("replicas", HTMLElement);
  private readonly buttons: ReplicaButton[] = [];
  /** Of every model, so that a ring which is chosen after it lost a node still shows the loss. */
  private replicas = new Map<string, readonly Replica[]>();
  private drawn = { model: "", index: 0 };
  private lastUptimeMs = 0;

  constructor(private readonly redraw: () => void) {}

  record({ topology, cards }: Snapshot, colours: Colours, nowMs: number): void {
    const restarted = topology.uptime_ms < this.lastUptimeMs;
    this.lastUptimeMs = topology.uptime_ms;
    const replicasOf = (card: ModelCard): Replica[] =>
      ringsOf(topology, card).map((ring, index) => {
        const seating = (restarted ? undefined : this.replicas.get(card.id)?.[index]?.seating) ?? new Seating();
        seating.update(ring, topology.events, colours, nowMs);
        return { ring, seating };
      });
    this.replicas = new Map(cards.map((card) => [card.id, replicasOf(card)]));
  }

  show(card: ModelCard): void {
    const replicas = this.replicas.get(card.id) ?? [];
    if (this.drawn.model !== card.id || this.drawn.index >= replicas.length) this.drawn = { model: card.id, index: 0 };
    this.showButtons(replicas);
    const { ring, seating } = replicas[this.drawn.index];
    showStatus(card, ring, seating.seats);
    showRing(ring, seating.seats);
  }

  private showButtons(replicas: readonly Replica[]): void {
    const shown = replicas.map(({ ring }, index) => {
      this.buttons[index] ??= new ReplicaButton(index, () => {
        this.drawn.index = index;
        this.redraw();
      });
      this.buttons[index].show(ring, index === this.drawn.index);
      return this.buttons[index].element;
    });
    setChildren(this.switcher, shown);
    this.switcher.hidden = shown.length < 2;
  }
}
