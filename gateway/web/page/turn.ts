// One exchange in the transcript: what was asked, and the reply as it arrives.
import { html, setText } from "./dom.js";
import type { Message, Piece } from "./generate.js";
import { MarkdownView } from "./markdown.js";
import { Speed } from "./speed.js";

export class Turn {
  private content = "";
  private reasoning = "";
  private ending: string | undefined;
  private readonly speed = new Speed();

  private readonly markdown = new MarkdownView();
  private readonly thoughts = new Text();
  private readonly continuation = new Text();
  private readonly fold = html("details", "reasoning", [
    html("summary", "", ["Reasoning"]),
    html("p", "verbatim", [this.thoughts]),
  ]);
  private readonly figures = html("span");
  readonly footer = html("p", "turn-footer", [this.figures]);
  readonly element = html("article", "turn");

  /** A turn that is not a chat continues its prompt, as plain text. */
  constructor(
    readonly prompt: string,
    private readonly isChat: boolean,
  ) {
    const speaker = (name: string): HTMLElement => html("span", "unseen", [`${name}: `]);
    const parts = isChat
      ? [
          html("p", "question verbatim", [speaker("You"), html("bdi", "", [prompt])]),
          html("div", "reply", [speaker("Model"), this.fold, this.markdown.element]),
        ]
      : [html("p", "reply verbatim", [html("strong", "", [prompt]), this.continuation])];
    this.element.append(...parts, this.footer);
    this.element.setAttribute("aria-busy", "true");
    this.render();
  }

  get isEmpty(): boolean {
    return this.content === "" && this.reasoning === "";
  }

  get messages(): Message[] {
    return [
      { role: "user", content: this.prompt },
      { role: "assistant", content: this.content },
    ];
  }

  /** The reply as a screen reader should hear it, without Markdown's marks. */
  get spoken(): string {
    // biome-ignore lint/performance/useDomNodeTextContent: textContent would run the blocks together
    const reply = this.isChat ? this.markdown.element.innerText : this.content;
    return `${reply} ${this.ending ?? ""}`.trim();
  }

  add(piece: Piece): void {
    this.content += piece.content;
    this.reasoning += piece.reasoning;
    this.speed.record(piece);
    if (piece.finish === "length") this.ending = "Reached the token limit";
  }

  end(how?: "Stopped" | "Interrupted"): void {
    this.ending = how ?? this.ending ?? (this.isEmpty ? "The model said nothing" : "");
    this.element.removeAttribute("aria-busy");
    this.render();
  }

  render(): void {
    this.fold.hidden = this.reasoning === "";
    this.thoughts.appendData(this.reasoning.slice(this.thoughts.length));
    if (this.isChat) this.markdown.show(this.content);
    else this.continuation.appendData(this.content.slice(this.continuation.length));
    const figures = [this.ending, ...this.speed.describe()].filter(Boolean).join(" · ");
    setText(this.figures, figures || "Waiting for the first token");
  }
}
