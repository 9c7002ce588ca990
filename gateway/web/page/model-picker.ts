// The chat's menu of the models that generate, which is shown only when several models are served.
import type { ModelCard } from "../../../shared/model-view.js";
import { generates } from "./capabilities.js";
import { canBeChosen } from "./choice.js";
import { byId, setChildren, setText } from "./dom.js";
import { STATES } from "./state-labels.js";

export class ModelPicker {
  private readonly select = byId("picker", HTMLSelectElement);

  constructor(choose: (model: string) => void) {
    this.select.addEventListener("change", () => choose(this.select.value));
  }

  /** Touches only what has changed, since a browser redraws or closes a menu that is altered while it is open. */
  show(cards: readonly ModelCard[], chosen: ModelCard | undefined): void {
    const offered = cards.filter(canBeChosen);
    const options = offered.filter(generates).map(({ id, state }) => {
      const option = [...this.select.options].find(({ value }) => value === id) ?? new Option("", id);
      setText(option, state === "ready" ? id : `${id} (${STATES[state].label.toLowerCase()})`);
      return option;
    });
    setChildren(this.select, options);
    if (chosen && this.select.value !== chosen.id) this.select.value = chosen.id;
    this.select.hidden = offered.length < 2 || options.length === 0;
  }
}
