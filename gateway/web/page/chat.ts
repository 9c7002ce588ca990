// The conversation: sending, stopping, starting afresh, and what becomes of a message when its reply fails.
import type { ModelCard } from "../../../shared/model-view.js";
import { Attachments } from "./attachments.js";
import { generates } from "./capabilities.js";
import { ChatModel } from "./chat-model.js";
import { ChatNotices } from "./chat-notices.js";
import type { Chosen } from "./choice.js";
import { Composer } from "./composer.js";
import { byId, html, setChildren, setText } from "./dom.js";
import { Follower } from "./follow.js";
import { type Ask, generate } from "./generate.js";
import { isKept } from "./picture.js";
import { loadChat, saveChat } from "./saved-chat.js";
import type { Condition } from "./snapshot.js";
import { Turn } from "./turn.js";

/** What the gateway takes in one request, which carries the whole conversation. */
const MAX_PICTURES = 128;

export class Chat {
  private readonly panel = byId("chat", HTMLElement);
  private readonly list = byId("turns", HTMLElement);
  private readonly announcer = byId("chat-status", HTMLElement);
  private readonly undo = byId("undo-new-chat", HTMLButtonElement);
  private readonly retry = html("button", "", ["Try again"]);
  private readonly follower = new Follower(byId("transcript", HTMLElement), this.list);
  private readonly notices = new ChatNotices();
  private readonly composer = new Composer(
    () => this.sendDraft(),
    () => this.stop(),
  );

  private readonly attachments = new Attachments({
    refusal: (attached) => this.pictureRefusal(attached),
    onChange: () => this.showModel(),
  });

  private readonly model = new ChatModel(this.composer);

  private turns: Turn[];
  /** What New chat put away, until the next message is sent. */
  private cleared: Turn[] = [];
  private running: { readonly turn: Turn; readonly model: string; readonly request: AbortController } | undefined;
  private hasChoice = false;

  constructor() {
    const saved = loadChat();
    this.turns = saved.turns.map(Turn.restore);
    this.composer.draft = saved.draft;
    this.attachments.pictures = saved.attached.filter(isKept);
    if (!saved.attached.every(isKept))
      this.attachments.complain("The browser had no room to keep every attached picture. Attach the others again.");
    if (saved.trimmed) this.notices.tell("The conversation was too long to keep whole, so some of it is missing.");
    else if (!saved.turns.every(({ pictures }) => pictures.every(isKept)))
      this.notices.tell("The browser had no room to keep every picture, so the model no longer sees the oldest.");
    this.show();

    byId("to-chat", HTMLAnchorElement).addEventListener("click", (event) => {
      event.preventDefault();
      this.reveal();
      this.composer.focus();
    });
    byId("new-chat", HTMLButtonElement).addEventListener("click", () => this.startAfresh());
    this.undo.addEventListener("click", () => this.switchTo(this.cleared, []));
    this.retry.addEventListener("click", () => this.resend());
    // A phone may discard a hidden tab with no further event.
    document.addEventListener("visibilitychange", () => document.hidden && this.save());
    window.addEventListener("pagehide", () => this.save());
  }

  setModel(chosen: Chosen, condition: Condition, cards: readonly ModelCard[]): void {
    const { model, running } = this;
    // An error from one model says nothing about the next.
    if (model.card && model.card.id !== chosen.chatCard?.id) this.clearNotices();
    model.set(chosen, condition, cards);
    this.hasChoice = cards.filter(generates).length > 1;
    this.attachments.offer(model.firstThatSees !== undefined);
    this.notices.setOutage(model.outage);
    if (model.outage !== undefined && running && running.model === model.card?.id) running.turn.pause();
    this.showModel();
  }

  /** For when the gateway itself cannot be read. */
  setOutage(outage: string): void {
    this.notices.setOutage(outage);
    this.running?.turn.pause();
  }

  /** Leaves nothing of the conversation, on the page or in storage. */
  forget(): void {
    this.stop();
    this.composer.draft = "";
    this.attachments.pictures = [];
    this.switchTo([], []);
  }

  private startAfresh(): void {
    this.stop();
    this.switchTo([], this.turns.length > 0 ? this.turns : this.cleared);
  }

  private switchTo(turns: Turn[], cleared: Turn[]): void {
    this.turns = turns;
    this.cleared = cleared;
    this.clearNotices();
    setText(this.announcer, "");
    this.show();
    this.save();
    this.follower.follow();
    this.composer.focus();
  }

  private clearNotices(): void {
    this.notices.tell("");
    this.attachments.complain("");
  }

  /** A picture may be attached before the model that sees it is chosen. */
  private pictureRefusal(attached: number): string | undefined {
    if (!this.model.firstThatSees) return this.model.whyNoPictures;
    const sent = this.turns.flatMap(({ pictures }) => pictures).filter(isKept).length;
    if (sent + attached < MAX_PICTURES) return undefined;
    return `A conversation can have ${MAX_PICTURES} pictures. For more, start a new chat.`;
  }

  private sendDraft(): void {
    const prompt = this.composer.draft;
    const { card, whyNoPictures } = this.model;
    const { pictures, reading } = this.attachments;
    if (this.running || !card) return;
    if (reading) {
      void reading.then((areAllRead) => areAllRead && this.sendDraft());
      return;
    }
    if (pictures.length > 0 && whyNoPictures) {
      this.attachments.complain("Not sent. Remove the pictures, or change the model.");
      return;
    }
    if (prompt.trim() === "" && pictures.length === 0) return;
    this.composer.draft = "";
    this.attachments.pictures = [];
    this.cleared = [];
    const turn = new Turn(prompt, pictures, card.chat ?? true);
    this.turns.push(turn);
    void this.answer(turn, card);
  }

  private resend(): void {
    const turn = this.turns.at(-1);
    this.composer.focus();
    if (turn && this.model.card) void this.answer(turn, this.model.card);
  }

  private askFor({ prompt, pictures, isChat }: Turn): Ask {
    if (!isChat) return { prompt };
    const earlier = this.turns.slice(0, -1).flatMap((turn) => turn.messages);
    return { messages: [...earlier, { role: "user", content: prompt, pictures }], think: this.composer.thinks };
  }

  /** Streams the reply to `turn`, which is the last. */
  private async answer(turn: Turn, card: ModelCard): Promise<void> {
    const request = new AbortController();
    this.running = { turn, model: card.id, request };
    turn.begin(card.id);
    this.model.dismissNote();
    this.clearNotices();
    setText(this.announcer, "");
    this.show();
    this.follower.follow();
    this.reveal();

    let renderDue = false;
    try {
      for await (const piece of generate(card, this.askFor(turn), request.signal)) {
        request.signal.throwIfAborted();
        turn.add(piece);
        if (renderDue) continue;
        renderDue = true;
        requestAnimationFrame(() => {
          renderDue = false;
          turn.render();
        });
      }
      request.signal.throwIfAborted();
      this.finish(turn);
    } catch (error) {
      if (request.signal.aborted) return;
      this.notices.fail(error, turn.pictures.length > 0);
      this.finish(turn, "Interrupted");
    }
  }

  private stop(): void {
    if (!this.running) return;
    this.running.request.abort();
    this.finish(this.running.turn, "Stopped");
  }

  /** A message that got no reply goes back into the box. One that got part of a reply stays, with that part. */
  private finish(turn: Turn, cutShort?: "Stopped" | "Interrupted"): void {
    this.running = undefined;
    turn.end(cutShort);
    if (cutShort && turn.isEmpty) {
      this.turns.pop();
      this.composer.draft = this.draftAfter(turn);
      this.attachments.pictures = [...turn.pictures, ...this.attachments.pictures];
    } else setText(this.announcer, turn.spoken);
    this.show();
    this.save();
  }

  private draftAfter(unanswered: Turn | undefined): string {
    return [unanswered?.prompt, this.composer.draft].filter(Boolean).join("\n\n");
  }

  private show(): void {
    setChildren(
      this.list,
      this.turns.map(({ element }) => element),
    );
    const last = this.turns.at(-1);
    if (last?.wasInterrupted) last.footer.append(this.retry);
    else this.retry.remove();
    this.undo.hidden = this.cleared.length === 0;
    this.composer.setRunning(this.running !== undefined);
    this.showModel();
  }

  private showModel(): void {
    const { running, model } = this;
    const isAsked = running !== undefined && running.model === model.card?.id;
    running?.turn.setAwaitsModel(isAsked && model.isAway);
    model.showNote({
      isAsked,
      hasTurns: this.turns.length > 0,
      hasAttached: this.attachments.pictures.length > 0,
      hasSentPictures: this.turns.some(({ pictures }) => pictures.some(isKept)),
    });
    // With one model, a reply is signed only if another wrote some of the conversation.
    const isMixed = this.turns.some((turn) => model.card && turn.model !== "" && turn.model !== model.card.id);
    this.list.classList.toggle("signed", this.hasChoice || isMixed);
  }

  /** On a narrow screen the chat is below the ring. */
  private reveal(): void {
    this.panel.scrollIntoView({ block: "nearest" });
  }

  private save(): void {
    const unanswered = this.running?.turn.isEmpty ? this.running.turn : undefined;
    const turns = this.turns.filter((turn) => turn !== unanswered).map((turn) => turn.saved);
    const attached = [...(unanswered?.pictures ?? []), ...this.attachments.pictures];
    saveChat({ turns, draft: this.draftAfter(unanswered), attached });
  }
}
