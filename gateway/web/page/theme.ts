// The system's theme, unless the button has chosen the other.
import { byId } from "./dom.js";
import { recall, remember } from "./storage.js";

const STORED_AS = "ringlet-theme";

export function startTheme(): void {
  const button = byId("theme", HTMLButtonElement);
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const system = (): string => (prefersDark.matches ? "dark" : "light");
  let chosen = recall("localStorage", STORED_AS);

  function apply(): void {
    document.documentElement.dataset.theme = chosen ?? system();
    button.setAttribute("aria-pressed", String((chosen ?? system()) === "dark"));
  }

  button.addEventListener("click", () => {
    const next = (chosen ?? system()) === "dark" ? "light" : "dark";
    chosen = next === system() ? undefined : next;
    remember("localStorage", STORED_AS, chosen);
    apply();
  });
  prefersDark.addEventListener("change", apply);
  apply();
}
