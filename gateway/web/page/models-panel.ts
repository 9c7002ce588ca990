// The list of models. It and the machines stay folded away until there are several models, or they are asked for.
import type { ModelCard } from "../../../shared/model-view.js";
import { canBeChosen } from "./choice.js";
import { byId, setChildren } from "./dom.js";
import { LoadForm } from "./load-form.js";
import { ModelRow } from "./model-row.js";
import { UnloadDialog } from "./unload-dialog.js";

export class ModelsPanel {
  private readonly toggle = byId("show-models", HTMLButtonElement);
  private readonly panels = byId("cluster", HTMLElement);
  private readonly unloadDialog: UnloadDialog;
  private rows = new Map<string, ModelRow>();
  private cards: readonly ModelCard[] = [];

  /** `refresh` reads the gateway at once. */
  constructor(
    private readonly choose: (model: string) => void,
    refresh: () => void,
  ) {
    new LoadForm(refresh);
    this.unloadDialog = new UnloadDialog(refresh);
    this.toggle.addEventListener("click", () => this.setOpen(this.toggle.ariaExpanded !== "true"));
  }

  show(cards: readonly ModelCard[], chosen: ModelCard): void {
    if (cards.length > 1 && this.cards.length <= 1) this.setOpen(true);
    this.cards = cards;
    const actions = { choose: this.choose, unload: (model: string) => this.unloadDialog.ask(model, this.cards) };
    const isOnly = cards.filter(canBeChosen).length === 1;
    const known = this.rows;
    this.rows = new Map();
    for (const [index, card] of cards.entries()) {
      const row = known.get(card.id) ?? new ModelRow(card.id, actions);
      row.show(card, { isChosen: card === chosen, isDefault: index === 0, isOnly });
      this.rows.set(card.id, row);
    }
    setChildren(
      byId("models", HTMLElement),
      [...this.rows.values()].map(({ element }) => element),
    );
  }

  private setOpen(open: boolean): void {
    this.toggle.ariaExpanded = String(open);
    this.panels.hidden = !open;
  }
}
