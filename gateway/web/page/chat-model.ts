// The model that the next message goes to: what it can do, and what the chat has to say about it.
import type { ModelCard } from "../../../shared/model-view.js";
import type { Chosen } from "./choice.js";
import type { Composer } from "./composer.js";
import { byId, setText } from "./dom.js";
import { canThink } from "./generate.js";
import type { Condition } from "./snapshot.js";
import { outageOf } from "./status.js";

const WORDING = {
  chat: { title: "Chat", placeholder: "Ask the model", hint: "Send a message, and watch the ring work on the reply." },
  text: {
    title: "Continue a text",
    placeholder: "Begin a text",
    hint: "This model has no chat template, so it continues whatever you write.",
  },
};

/** A restarted gateway may serve another model under the same name. */
function isSameModel(a: ModelCard | undefined, b: ModelCard): boolean {
  return a?.id === b.id && a.root === b.root && a.chat === b.chat;
}

export class ChatModel {
  /** Undefined until the gateway has answered. */
  card: ModelCard | undefined;
  /** It is swapped out, or on its way back. That is no outage, since a message waits for it. */
  isAway = false;
  /** Why it can give no reply now. */
  outage: string | undefined;
  private isSwapped = false;
  private replaced: string | undefined;

  constructor(private readonly composer: Composer) {}

  set({ card, replaced }: Chosen, condition: Condition): void {
    const isSame = isSameModel(this.card, card);
    this.card = card;
    this.isSwapped = condition.state === "swapped";
    this.isAway = this.isSwapped || (isSame && this.isAway && condition.state === "loading");
    this.outage = this.isAway ? undefined : outageOf(condition);
    if (isSame) return;
    this.replaced = replaced;
    this.adapt(card);
  }

  /** For when a message is sent, by when the reader has seen which model it goes to. */
  dismissNote(): void {
    this.replaced = undefined;
  }

  /** `isAsked` says that a message is waiting for this model. */
  showNote(isAsked: boolean): void {
    const name = this.card?.id;
    const gone = this.replaced && `${this.replaced} is no longer served, so messages now go to ${name}.`;
    const subject = gone ? "It" : name;
    const away =
      this.isSwapped && !isAsked
        ? `${subject} is swapped out. A message brings it back, so the reply starts later.`
        : `${subject} is coming back into memory.`;
    setText(byId("model-note", HTMLElement), [gone, this.isAway && away].filter(Boolean).join(" "));
  }

  private adapt(card: ModelCard): void {
    const { title, placeholder, hint } = card.chat === false ? WORDING.text : WORDING.chat;
    setText(byId("chat-title", HTMLElement), title);
    setText(byId("chat-hint", HTMLElement), hint);
    this.composer.setPlaceholder(placeholder);
    this.composer.offerThinking(false);
    if (!card.chat) return;
    void canThink(card.id)
      .catch(() => false)
      .then((can) => isSameModel(this.card, card) && this.composer.offerThinking(can));
  }
}
