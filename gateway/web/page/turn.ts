// One exchange in the transcript: what was asked, and the reply as it arrives.
import { copyButton } from "./copy.js";
import { html, setText } from "./dom.js";
import type { Message, Piece } from "./generate.js";
import { MarkdownView } from "./markdown.js";
import { type Picture, pictureElement } from "./picture.js";
import type { SavedTurn } from "./saved-chat.js";
import { Speed } from "./speed.js";

/** One request for the reply, while it runs. */
interface Attempt {
  readonly model: string;
  readonly speed: Speed;
  /** Until its first text, the turn keeps what an earlier attempt got. */
  hasText: boolean;
  reachedLimit: boolean;
  /** Its model was swapped out, and has not served since. */
  awaitsModel: boolean;
}

export class Turn {
  /** The model that wrote the text that is shown. */
  model = "";
  private content = "";
  private reasoning = "";
  private ending = "";
  private figures = "";
  private attempt: Attempt | undefined;

  private readonly markdown = new MarkdownView();
  private readonly thoughts = new Text();
  private readonly continuation = new Text();
  private readonly fold = html("details", "reasoning", [
    html("summary", "", ["Reasoning"]),
    html("p", "verbatim", [this.thoughts]),
  ]);
  private readonly author = html("bdi", "author");
  private readonly progress = html("span");
  private readonly copy = copyButton("reply", () => (this.isChat ? this.content : this.prompt + this.content));
  readonly footer = html("p", "turn-footer", [this.progress, this.copy]);
  readonly element = html("article", "turn");

  /** A turn that is not a chat continues its prompt, as plain text. */
  constructor(
    readonly prompt: string,
    readonly pictures: readonly Picture[],
    readonly isChat: boolean,
  ) {
    const speaker = (name: string): HTMLElement => html("span", "unseen", [`${name}: `]);
    const gallery = pictures.length > 0 ? [html("span", "gallery", pictures.map(pictureElement))] : [];
    const parts = isChat
      ? [
          html("p", "question verbatim", [speaker("You"), ...gallery, html("bdi", "", [prompt])]),
          this.author,
          html("div", "reply", [speaker("Model"), this.fold, this.markdown.element]),
        ]
      : [this.author, html("p", "reply verbatim", [html("strong", "", [prompt]), this.continuation])];
    this.element.append(...parts, this.footer);
  }

  static restore({ prompt, pictures, isChat, model, content, reasoning, ending, figures }: SavedTurn): Turn {
    const turn = new Turn(prompt, pictures, isChat);
    turn.model = model;
    turn.content = content;
    turn.reasoning = reasoning;
    turn.ending = ending;
    turn.figures = figures;
    turn.render();
    return turn;
  }

  /** A reply that is running is saved as a reload would leave it. */
  get saved(): SavedTurn {
    const { prompt, pictures, isChat, model, content, reasoning, figures } = this;
    const ending = this.attempt ? "Interrupted" : this.ending;
    return { prompt, pictures, isChat, model, content, reasoning, figures, ending };
  }

  get isEmpty(): boolean {
    return this.content === "" && this.reasoning === "";
  }

  get wasInterrupted(): boolean {
    return !this.attempt && this.ending === "Interrupted";
  }

  /** A continued text is no part of a chat. */
  get messages(): Message[] {
    if (!this.isChat) return [];
    return [
      { role: "user", content: this.prompt, pictures: this.pictures },
      { role: "assistant", content: this.content },
    ];
  }

  /** The reply as a screen reader should hear it, without Markdown's marks. */
  get spoken(): string {
    // biome-ignore lint/performance/useDomNodeTextContent: textContent would run the blocks together
    const reply = this.isChat ? this.markdown.element.innerText : this.content;
    return `${reply} ${this.ending}`.trim();
  }

  begin(model: string): void {
    this.attempt = { model, speed: new Speed(), hasText: false, reachedLimit: false, awaitsModel: false };
    if (this.isEmpty) this.model = model;
    this.render();
  }

  add(piece: Piece): void {
    const { attempt } = this;
    if (!attempt) return;
    if (!attempt.hasText && (piece.content || piece.reasoning || piece.finish)) {
      attempt.hasText = true;
      this.model = attempt.model;
      this.content = this.reasoning = this.thoughts.data = this.continuation.data = "";
    }
    this.content += piece.content;
    this.reasoning += piece.reasoning;
    attempt.speed.record(piece);
    attempt.reachedLimit ||= piece.finish === "length";
    if (attempt.hasText) this.figures = attempt.speed.describe().join(" · ");
  }

  /** For when the ring is down. The next piece ends the pause. */
  pause(): void {
    this.attempt?.speed.pause();
    this.render();
  }

  setAwaitsModel(awaitsModel: boolean): void {
    if (!this.attempt || this.attempt.awaitsModel === awaitsModel) return;
    this.attempt.awaitsModel = awaitsModel;
    this.render();
  }

  /** An attempt that got nothing leaves an earlier reply as it was. */
  end(how?: "Stopped" | "Interrupted"): void {
    if (!this.attempt) return;
    if (this.attempt.hasText || this.isEmpty) {
      const unusual = this.isEmpty ? "The model said nothing" : "";
      this.ending = how ?? (this.attempt.reachedLimit ? "Reached the token limit" : unusual);
    }
    this.attempt = undefined;
    this.render();
  }

  render(): void {
    this.element.ariaBusy = this.attempt ? "true" : null;
    this.fold.hidden = this.reasoning === "";
    this.copy.hidden = this.attempt !== undefined || this.content === "";
    this.thoughts.appendData(this.reasoning.slice(this.thoughts.length));
    if (this.isChat) this.markdown.show(this.content);
    else this.continuation.appendData(this.content.slice(this.continuation.length));
    setText(this.author, this.model);
    setText(this.progress, this.describeProgress());
  }

  private describeProgress(): string {
    if (!this.attempt) return [this.ending, this.figures].filter(Boolean).join(" · ");
    if (this.attempt.awaitsModel && !this.attempt.hasText) return "Waiting for the model to come back";
    if (this.attempt.speed.paused) return "Waiting for the ring";
    return this.attempt.hasText ? this.figures : "Waiting for the first token";
  }
}
