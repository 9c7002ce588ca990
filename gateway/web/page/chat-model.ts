// The model that the next message goes to: what it can do, and what the chat has to say about it.
import type { ModelCard } from "../../../shared/model-view.js";
import { describeCapabilities, routeOf, sees } from "./capabilities.js";
import { type Chosen, canBeChosen } from "./choice.js";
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

interface ChatState {
  /** A message is waiting for this model. */
  readonly isAsked: boolean;
  /** The hint is shown only while there are none. */
  readonly hasTurns: boolean;
  readonly hasSentPictures: boolean;
  readonly hasAttached: boolean;
}

export class ChatModel {
  /** Undefined until the gateway has answered, and while none of its models generates. */
  card: ModelCard | undefined;
  /** It is swapped out, or on its way back. That is no outage, since a message waits for it. */
  isAway = false;
  /** Why it can give no reply now. */
  outage: string | undefined;
  firstThatSees: ModelCard | undefined;
  private isSwapped = false;
  private replaced: string | undefined;
  /** What the gateway serves instead, while none of its models generates. */
  private instead: string | undefined;

  constructor(private readonly composer: Composer) {}

  set({ card: drawn, chatCard: card, replaced }: Chosen, condition: Condition, cards: readonly ModelCard[]): void {
    this.firstThatSees = cards.filter(canBeChosen).find(sees);
    if (!card) {
      this.standDown(drawn);
      return;
    }
    this.instead = undefined;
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

  /** Why a message with pictures cannot be sent now, if so. */
  get whyNoPictures(): string | undefined {
    const { card, firstThatSees } = this;
    if (card && sees(card)) return undefined;
    if (!card) return "There is no model here to show a picture to.";
    if (!card.capabilities) return `${card.id} is not open yet, so it is not known whether it can see pictures.`;
    return `${card.id} cannot see pictures. ${firstThatSees ? `Choose ${firstThatSees.id}, which can.` : "Load a model that can."}`;
  }

  showNote(state: ChatState): void {
    const name = this.card?.id;
    const gone = this.replaced && `${this.replaced} is no longer served, so messages now go to ${name}.`;
    const subject = gone ? "It" : name;
    const away =
      this.isSwapped && !state.isAsked
        ? `${subject} is swapped out. A message brings it back, so the reply starts later.`
        : `${subject} is coming back into memory.`;
    const notes = [gone, this.isAway && away, this.noteOnPictures(state), state.hasTurns && this.instead];
    setText(byId("model-note", HTMLElement), notes.filter(Boolean).join(" "));
  }

  private noteOnPictures({ hasAttached, hasSentPictures }: ChatState): string | undefined {
    const { card } = this;
    if (!card || sees(card)) return undefined;
    if (hasAttached) return this.whyNoPictures;
    return hasSentPictures && card.chat ? `${card.id} cannot see pictures, so it is sent only the text.` : undefined;
  }

  private standDown(drawn: ModelCard): void {
    this.card = this.outage = undefined;
    this.isAway = false;
    this.replaced = undefined;
    const use = `${drawn.id} is for ${describeCapabilities(drawn)}, at POST ${routeOf(drawn)}.`;
    this.instead = `No model here generates text. ${use} To chat, load one that does.`;
    setText(byId("chat-title", HTMLElement), WORDING.chat.title);
    setText(byId("chat-hint", HTMLElement), this.instead);
    this.composer.setPlaceholder(undefined);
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
