// One model in the list. A row is updated in place, so that it keeps the focus and any selected text.
import type { ModelCard } from "../../../shared/model-view.js";
import { canBeChosen } from "./choice.js";
import { html, setText } from "./dom.js";
import { counted, factsOf } from "./format.js";
import { Gauge, isUnderWay } from "./gauge.js";
import { showState } from "./state-labels.js";

export interface RowActions {
  choose(model: string): void;
  unload(model: string): void;
}

interface Standing {
  readonly isChosen: boolean;
  readonly isDefault: boolean;
  /** The gateway keeps its only model. */
  readonly isOnly: boolean;
}

function describeReplicas({ replicas, state }: ModelCard): string | undefined {
  if (!replicas || replicas.wanted === 1) return undefined;
  const { wanted, ready } = replicas;
  if (wanted === "auto") return `${counted(ready, "replica")} (auto)`;
  return ready === wanted || state === "swapped" ? counted(wanted, "replica") : `${ready} of ${wanted} replicas`;
}

function describe(card: ModelCard, { isDefault, isOnly }: Standing): string {
  const { id, root, parent, aliases, pinned } = card;
  return [
    root !== id && root,
    parent && `adapter of ${parent}`,
    ...factsOf(card),
    describeReplicas(card),
    pinned && "pinned",
    isDefault && !isOnly && "default",
    aliases.length > 0 && `also called ${aliases.join(", ")}`,
  ]
    .filter(Boolean)
    .join(" · ");
}

export class ModelRow {
  private readonly radio = html("input");
  private readonly state = html("span", "state");
  private readonly unload = html("button", "quiet", ["Unload"]);
  private readonly facts = html("p", "model-facts");
  private readonly reason = html("p", "model-reason");
  private readonly advice = html("p", "model-advice");
  private readonly download = new Gauge();
  readonly element = html("li", "model-row");

  constructor(model: string, actions: RowActions) {
    this.radio.type = "radio";
    this.radio.name = "chosen-model";
    this.radio.addEventListener("change", () => actions.choose(model));
    this.unload.ariaLabel = `Unload ${model}`;
    this.unload.addEventListener("click", () => actions.unload(model));
    const name = html("label", "model-name", [this.radio, html("bdi", "", [model])]);
    this.element.append(name, this.state, this.facts, this.unload, this.reason, this.advice, this.download.element);
  }

  show(card: ModelCard, standing: Standing): void {
    this.radio.checked = standing.isChosen;
    this.radio.disabled = !canBeChosen(card);
    this.unload.hidden = standing.isOnly || card.state === "unloading";
    showState(this.state, card.state);
    setText(this.facts, describe(card, standing));
    setText(this.reason, card.reason ?? "");
    this.reason.dataset.tone = this.state.dataset.tone;
    // Models of a similar size all get the same advice.
    setText(this.advice, (standing.isChosen && card.advice) || "");
    this.download.element.hidden = !isUnderWay(card.download);
    if (card.download) this.download.showDownload(card.download);
  }
}
