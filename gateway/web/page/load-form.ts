// Loads a model, and follows it until it serves or is refused. The gateway checks the settings, and its words are shown.
import type { ModelCard } from "../../../shared/model-view.js";
import { ApiError, call, eventsOf } from "./api.js";
import { byId, setText } from "./dom.js";
import { Gauge, isUnderWay } from "./gauge.js";

const CUT_OFF = "The connection to the gateway failed. If the load had begun it goes on, and the list shows it.";

/** A field that is left blank is not sent, so the gateway's own setting applies. */
function requestFrom(form: HTMLFormElement): { readonly model: string; readonly [setting: string]: unknown } {
  const fields = new FormData(form);
  const text = (name: string): string | undefined => String(fields.get(name) ?? "").trim() || undefined;
  const [context, replicas] = [text("context"), text("replicas")];
  return {
    model: text("model") ?? "",
    name: text("name"),
    quant: text("quant"),
    context: context && Number(context),
    replicas: replicas && (replicas === "auto" ? replicas : Number(replicas)),
    pinned: fields.has("pinned") || undefined,
  };
}

export class LoadForm {
  private readonly opener = byId("show-load", HTMLButtonElement);
  private readonly form = byId("load-form", HTMLFormElement);
  private readonly model = byId("load-model", HTMLInputElement);
  private readonly submit = byId("load", HTMLButtonElement);
  private readonly progress = byId("load-status", HTMLElement);
  private readonly outcome = byId("models-note", HTMLElement);
  private readonly problem = byId("models-error", HTMLElement);
  private readonly download = new Gauge();

  constructor(private readonly refresh: () => void) {
    this.download.element.hidden = true;
    this.progress.after(this.download.element);
    this.opener.addEventListener("click", () => this.setOpen(this.opener.ariaExpanded !== "true"));
    this.form.addEventListener("submit", (event) => {
      event.preventDefault();
      if (this.submit.ariaDisabled !== "true") void this.load();
    });
    // The browser cannot point at a field that is folded away.
    const settings = byId("load-settings", HTMLDetailsElement);
    settings.addEventListener("invalid", () => settings.setAttribute("open", ""), { capture: true });
  }

  private setOpen(open: boolean): void {
    if (!open && this.form.contains(document.activeElement)) this.opener.focus({ preventScroll: true });
    this.opener.ariaExpanded = String(open);
    this.form.hidden = !open;
    setText(this.problem, "");
    if (open) this.model.focus();
  }

  private async load(): Promise<void> {
    const request = requestFrom(this.form);
    // Not `disabled`, which would drop the focus.
    this.submit.ariaDisabled = "true";
    setText(this.problem, "");
    setText(this.outcome, "");
    setText(this.progress, `Loading ${request.model}…`);
    try {
      const name = await this.follow(await call("models/load", { body: { ...request, stream: true } }));
      setText(this.outcome, `${name} is ready.`);
      // The next model may have been typed in while this one loaded.
      if (requestFrom(this.form).model === request.model) {
        this.form.reset();
        this.setOpen(false);
      }
    } catch (error) {
      setText(this.problem, error instanceof ApiError ? `Not loaded: ${error.message}` : CUT_OFF);
    }
    setText(this.progress, "");
    this.submit.ariaDisabled = null;
    this.download.element.hidden = true;
    this.refresh();
  }

  /** Returns the name that the model is served under. */
  private async follow(response: Response): Promise<string> {
    let name = "";
    for await (const { id, reason, download } of eventsOf<ModelCard>(response)) {
      name = id;
      setText(this.progress, `Loading ${id}${reason ? `: ${reason}` : "…"}`);
      this.download.element.hidden = !isUnderWay(download);
      if (download) this.download.showDownload(download);
    }
    return name;
  }
}
