// The conversation: sending, stopping, and what becomes of a message when its reply fails.
import type { TopologyView } from "../../../shared/topology-view.js";
import { ApiError } from "./api.js";
import { byId, html, setText } from "./dom.js";
import { type Ask, canThink, generate } from "./generate.js";
import { Turn } from "./turn.js";

/** A reader who has scrolled further up than this is not pulled down by new text. */
const FOLLOW_WITHIN_PX = 32;
/** Safari ends a composition before the Enter that confirms it, which is then marked only by this code. */
const IME_KEY_CODE = 229;

const WORDING = {
  chat: { title: "Chat", placeholder: "Ask the model", hint: "Send a message, and watch the ring work on the reply." },
  text: {
    title: "Continue a text",
    placeholder: "Begin a text",
    hint: "This model has no chat template, so it continues whatever you write.",
  },
};

function describe(error: unknown): string {
  if (!(error instanceof ApiError)) return "The connection to the gateway failed.";
  const advice = error.code === "context_length_exceeded" ? " Shorten the message, or start a new chat." : "";
  return error.message + advice;
}

export class Chat {
  private readonly input = byId("prompt", HTMLTextAreaElement);
  private readonly button = byId("send", HTMLButtonElement);
  private readonly think = byId("think", HTMLInputElement);
  private readonly transcript = byId("transcript", HTMLElement);
  private readonly list = byId("turns", HTMLElement);
  private readonly problem = byId("chat-error", HTMLElement);
  private readonly announcer = byId("chat-status", HTMLElement);
  private readonly retry = html("button", "", ["Try again"]);

  private turns: Turn[] = [];
  private running: AbortController | undefined;
  private model: string | undefined;
  private isChat = true;

  constructor() {
    byId("composer", HTMLFormElement).addEventListener("submit", (event) => {
      event.preventDefault();
      if (this.running) this.running.abort();
      else this.sendDraft();
    });
    this.input.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === IME_KEY_CODE) return;
      event.preventDefault();
      this.sendDraft();
    });
    document.addEventListener("keydown", (event) => {
      if (event.key === "Escape" && !event.isComposing) this.running?.abort();
    });
    byId("new-chat", HTMLButtonElement).addEventListener("click", () => this.clear());
    this.retry.addEventListener("click", () => this.resend());
  }

  setModel({ model, chat }: TopologyView): void {
    if (model === this.model && chat === this.isChat) return;
    this.model = model;
    this.isChat = chat;
    const { title, placeholder, hint } = chat ? WORDING.chat : WORDING.text;
    setText(byId("chat-title", HTMLElement), title);
    setText(byId("chat-hint", HTMLElement), hint);
    this.input.placeholder = placeholder;
    void canThink()
      .catch(() => false)
      .then((can) => {
        byId("think-label", HTMLElement).hidden = !can;
        this.think.checked &&= can;
      });
  }

  private clear(): void {
    this.turns = [];
    this.running?.abort();
    this.list.replaceChildren();
    setText(this.problem, "");
    setText(this.announcer, "");
    this.input.focus();
  }

  private sendDraft(): void {
    const prompt = this.input.value;
    if (this.running || prompt.trim() === "") return;
    this.input.value = "";
    void this.send(prompt);
  }

  private resend(): void {
    const turn = this.turns.pop();
    turn?.element.remove();
    this.input.focus();
    if (turn) void this.send(turn.prompt);
  }

  private askFor(prompt: string): Ask {
    if (!this.isChat) return { prompt };
    const earlier = this.turns.flatMap((turn) => turn.messages);
    return { messages: [...earlier, { role: "user", content: prompt }], think: this.think.checked };
  }

  private async send(prompt: string): Promise<void> {
    const ask = this.askFor(prompt);
    const turn = new Turn(prompt, this.isChat);
    const running = new AbortController();
    this.setRunning(running);
    this.turns.push(turn);
    this.retry.remove();
    setText(this.problem, "");
    setText(this.announcer, "");
    this.list.append(turn.element);
    this.transcript.scrollTop = this.transcript.scrollHeight;

    let renderDue = false;
    try {
      for await (const piece of generate(ask, running.signal)) {
        turn.add(piece);
        if (renderDue) continue;
        renderDue = true;
        requestAnimationFrame(() => {
          renderDue = false;
          this.follow(() => turn.render());
        });
      }
      this.follow(() => turn.end());
    } catch (error) {
      this.follow(() => this.cutShort(turn, running.signal.aborted ? undefined : describe(error)));
    }
    if (this.turns.includes(turn)) setText(this.announcer, turn.spoken);
    this.setRunning(undefined);
  }

  /** A message that got no reply goes back into the box. One that got part of a reply stays, with that part. */
  private cutShort(turn: Turn, failure: string | undefined): void {
    if (!this.turns.includes(turn)) return;
    setText(this.problem, failure ?? "");
    if (turn.isEmpty) {
      this.turns.pop();
      turn.element.remove();
      this.input.value = [turn.prompt, this.input.value].filter(Boolean).join("\n\n");
    } else {
      turn.end(failure ? "Interrupted" : "Stopped");
      if (failure) turn.footer.append(this.retry);
    }
  }

  /** One button both sends and stops, so that it keeps the focus. */
  private setRunning(running: AbortController | undefined): void {
    this.running = running;
    setText(this.button, running ? "Stop" : "Send");
    this.button.classList.toggle("primary", !running);
  }

  private follow(change: () => void): void {
    const { scrollHeight, scrollTop, clientHeight } = this.transcript;
    change();
    if (scrollHeight - scrollTop - clientHeight < FOLLOW_WITHIN_PX)
      this.transcript.scrollTop = this.transcript.scrollHeight;
  }
}
