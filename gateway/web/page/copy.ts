// A button that copies text.
import { html } from "./dom.js";

const CONFIRM_MS = 2000;

/** `navigator.clipboard` is missing on plain http from another machine. The older command works everywhere. */
function copy(text: string): boolean {
  const field = Object.assign(html("textarea", "clipboard"), { value: text, readOnly: true });
  document.body.append(field);
  field.focus({ preventScroll: true });
  field.setSelectionRange(0, text.length);
  const copied = document.execCommand("copy");
  field.remove();
  return copied;
}

/** CSS draws the label, so that it is no part of a reply that is selected or read aloud. */
export function copyButton(what: string, text: () => string): HTMLButtonElement {
  const button = html("button", "copy");
  let timer: number | undefined;

  function label(shown: string): void {
    button.dataset.label = shown;
    button.ariaLabel = `${shown} ${what}`;
  }

  button.addEventListener("click", () => {
    label(copy(text()) ? "Copied" : "Could not copy");
    button.focus({ preventScroll: true });
    clearTimeout(timer);
    timer = setTimeout(() => label("Copy"), CONFIRM_MS);
  });
  label("Copy");
  return button;
}
