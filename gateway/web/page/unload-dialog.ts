// Unloads a model, after asking, since other clients may depend on it.
import type { ModelCard } from "../../../shared/model-view.js";
import { ApiError, call } from "./api.js";
import { canBeChosen } from "./choice.js";
import { byId, setText } from "./dom.js";

export class UnloadDialog {
  private readonly dialog = byId("unload-dialog", HTMLDialogElement);
  private readonly note = byId("models-note", HTMLElement);
  private readonly problem = byId("models-error", HTMLElement);
  private model = "";

  constructor(private readonly refresh: () => void) {
    byId("keep", HTMLButtonElement).addEventListener("click", () => this.dialog.close());
    byId("unload", HTMLButtonElement).addEventListener("click", ({ detail: clicks }) => {
      // The second half of a double click was aimed at the row's button.
      if (clicks > 1) return;
      this.dialog.close();
      // The row, and the button that had the focus, are about to go.
      byId("show-load", HTMLElement).focus({ preventScroll: true });
      void this.unload(this.model);
    });
    // Esc closes the dialog, and must not also stop a reply.
    this.dialog.addEventListener("keydown", (event) => event.stopPropagation());
  }

  ask(model: string, cards: readonly ModelCard[]): void {
    this.model = model;
    const [first, second] = cards.filter(canBeChosen);
    setText(byId("unload-name", HTMLElement), model);
    setText(byId("unload-heir", HTMLElement), first?.id === model && second ? `${second.id} becomes the default.` : "");
    this.dialog.showModal();
  }

  private async unload(model: string): Promise<void> {
    setText(this.problem, "");
    setText(this.note, `Unloading ${model}…`);
    try {
      await call("models/unload", { body: { model } });
      setText(this.note, `${model} was unloaded.`);
    } catch (error) {
      setText(this.note, "");
      setText(
        this.problem,
        error instanceof ApiError ? `Not unloaded: ${error.message}` : "The connection to the gateway failed.",
      );
    }
    this.refresh();
  }
}
