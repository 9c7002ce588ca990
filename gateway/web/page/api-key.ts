// Asks for the API key, and keeps it for as long as the tab is open.
import { byId, setText } from "./dom.js";
import { recall, remember } from "./storage.js";

const STORED_AS = "ringlet-api-key";

const form = byId("key-form", HTMLFormElement);
const input = byId("key", HTMLInputElement);
const problem = byId("key-error", HTMLElement);
const forget = byId("forget-key", HTMLButtonElement);
const dashboard = byId("dashboard", HTMLElement);

let key = recall("sessionStorage", STORED_AS);

function keep(value: string | undefined): void {
  key = value;
  remember("sessionStorage", STORED_AS, value);
}

export function currentKey(): string | undefined {
  return key;
}

/** True while the form is up and there is no key to try. */
export function awaitsKey(): boolean {
  return !form.hidden && key === undefined;
}

/** For when the gateway has refused a request. */
export function askForKey(): void {
  if (awaitsKey()) return;
  setText(problem, key === undefined ? "" : "The gateway did not accept that key.");
  keep(undefined);
  form.hidden = false;
  dashboard.hidden = forget.hidden = true;
  input.focus();
  input.select();
}

/** For when the gateway has answered one. */
export function acceptKey(): void {
  forget.hidden = key === undefined;
  if (form.hidden || key === undefined) return;
  form.hidden = true;
  form.reset();
  dashboard.hidden = false;
  byId("prompt", HTMLElement).focus({ preventScroll: true });
}

/** For when it could not say either way. */
export function deferKey(why: string): void {
  if (!form.hidden) setText(problem, why);
}

export function onKeyEntered(tryKey: () => void): void {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const given = input.value.trim();
    const sendable = /^[ -~\xa0-\xff]+$/.test(given);
    setText(problem, sendable ? "" : "That key is blank, or has characters that an HTTP header cannot carry.");
    if (!sendable) return;
    keep(given);
    tryKey();
  });
}

export function onKeyForgotten(forgetMore: () => void): void {
  forget.addEventListener("click", () => {
    forgetMore();
    keep(undefined);
    location.reload();
  });
}
