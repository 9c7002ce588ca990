// The box to type in, and the one button that both sends and stops, so that it keeps the focus.
import { byId, setText } from "./dom.js";

/** Safari ends a composition before the Enter that confirms it, which is then marked only by this code. */
const IME_KEY_CODE = 229;
/** A press this soon after the button changed its meaning was meant for what it said before. */
const SETTLE_MS = 500;

export class Composer {
  private readonly input = byId("prompt", HTMLTextAreaElement);
  private readonly button = byId("send", HTMLButtonElement);
  private readonly think = byId("think", HTMLInputElement);
  private readonly thinkLabel = byId("think-label", HTMLElement);
  private running = false;
  private settledAtMs = 0;

  constructor(send: () => void, stop: () => void) {
    this.button.addEventListener("click", ({ detail: clicks }) => {
      if (clicks > 1 || performance.now() < this.settledAtMs) return;
      this.settle();
      if (this.running) stop();
      else send();
    });
    this.button.addEventListener("keydown", (event) => {
      if (event.repeat && event.key === "Enter") event.preventDefault();
    });
    this.input.addEventListener("input", () => {
      this.settledAtMs = 0;
    });
    this.input.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === IME_KEY_CODE) return;
      event.preventDefault();
      if (!event.repeat) send();
    });
    document.addEventListener("keydown", (event) => {
      if (event.key === "Escape" && !event.isComposing) stop();
    });
  }

  get draft(): string {
    return this.input.value;
  }

  set draft(text: string) {
    this.input.value = text;
  }

  /** Undefined for a model that has no such switch. */
  get thinks(): boolean | undefined {
    return this.thinkLabel.hidden ? undefined : this.think.checked;
  }

  offerThinking(offered: boolean): void {
    this.thinkLabel.hidden = !offered;
  }

  /** Without a placeholder, there is no model to write to, and the box is put away with its draft. */
  setPlaceholder(text: string | undefined): void {
    this.input.placeholder = text ?? "";
    byId("composer", HTMLElement).hidden = text === undefined;
  }

  focus(): void {
    this.input.focus({ preventScroll: true });
  }

  setRunning(running: boolean): void {
    // A reply can end just as the pointer comes down on Stop.
    if (this.running && !running && this.draft !== "") this.settle();
    this.running = running;
    setText(this.button, running ? "Stop" : "Send");
    this.button.classList.toggle("primary", !running);
  }

  private settle(): void {
    this.settledAtMs = performance.now() + SETTLE_MS;
  }
}
