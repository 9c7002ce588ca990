// The pictures that go with the next message, which are chosen, pasted or dropped.
import { byId, html, setText } from "./dom.js";
import { counted } from "./format.js";
import { type Picture, pictureElement, readPicture } from "./picture.js";

export interface AttachmentRules {
  /** Why no further picture can join `attached` others, if so. */
  refusal(attached: number): string | undefined;
  /** The reader added or removed one. */
  onChange(): void;
}

/** An office program puts a picture of the copied text beside the text itself. */
function pastedFiles({ types, files }: DataTransfer): File[] {
  return types.includes("text/plain") && types.includes("text/html") ? [] : [...files];
}

export class Attachments {
  /** Set while files are being read. It resolves with whether all of them became pictures. */
  reading: Promise<boolean> | undefined;
  private readonly list = byId("attached", HTMLElement);
  private readonly button = byId("attach", HTMLButtonElement);
  private readonly problem = byId("picture-error", HTMLElement);
  private readonly announcer = byId("picture-status", HTMLElement);
  private readonly box = byId("prompt", HTMLElement);
  private held: readonly Picture[] = [];

  constructor(private readonly rules: AttachmentRules) {
    const chooser = byId("picture-files", HTMLInputElement);
    this.button.addEventListener("click", () => chooser.click());
    chooser.addEventListener("change", () => {
      this.add([...(chooser.files ?? [])]);
      // The same file may be chosen again.
      chooser.value = "";
    });
    byId("chat", HTMLElement).addEventListener("paste", (event) => {
      const files = event.clipboardData ? pastedFiles(event.clipboardData) : [];
      if (files.length > 0) event.preventDefault();
      this.add(files);
    });
    this.acceptDrops();
  }

  get pictures(): readonly Picture[] {
    return this.held;
  }

  set pictures(pictures: readonly Picture[]) {
    this.held = pictures;
    this.list.replaceChildren(...pictures.map((picture) => this.thumbnail(picture)));
    this.list.hidden = pictures.length === 0;
  }

  offer(offered: boolean): void {
    this.button.hidden = !offered;
  }

  /** Takes the place of any earlier problem. */
  complain(problem: string): void {
    setText(this.problem, problem);
  }

  /** Anywhere on the page, since a browser would otherwise leave it to show the file. */
  private acceptDrops(): void {
    const composer = byId("composer", HTMLElement);
    document.addEventListener("dragover", (event) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      composer.classList.add("dropping");
    });
    document.addEventListener("dragleave", () => composer.classList.remove("dropping"));
    document.addEventListener("drop", (event) => {
      composer.classList.remove("dropping");
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      this.add([...event.dataTransfer.files]);
    });
  }

  /** Files are read one at a time, since a decoded photo takes some 200 MB. */
  private add(files: readonly File[]): void {
    if (files.length === 0) return;
    const earlier = this.reading;
    const reading = (async (): Promise<boolean> => {
      const earlierRead = (await earlier) ?? true;
      return (await this.read(files)) && earlierRead;
    })().finally(() => {
      if (this.reading === reading) this.reading = undefined;
      this.button.ariaBusy = this.reading ? "true" : null;
    });
    this.reading = reading;
    this.button.ariaBusy = "true";
    this.box.focus();
  }

  private async read(files: readonly File[]): Promise<boolean> {
    const problems = new Set<string>();
    this.complain("");
    for (const file of files) {
      const result = this.rules.refusal(this.held.length) ?? (await readPicture(file));
      if (typeof result === "string") problems.add(result);
      else this.change([...this.held, result], `Attached ${result.name}.`);
    }
    const [first, ...others] = problems;
    if (first) this.complain(others.length > 0 ? `${first} Other files were left out too.` : first);
    return problems.size === 0;
  }

  private change(pictures: readonly Picture[], news: string): void {
    this.pictures = pictures;
    setText(this.announcer, `${news} The message has ${counted(pictures.length, "picture")}.`);
    this.rules.onChange();
  }

  private thumbnail(picture: Picture): HTMLElement {
    const remove = html("button", "remove");
    remove.ariaLabel = remove.title = `Remove ${picture.name}`;
    remove.addEventListener("click", ({ detail: clicks }) => {
      // The second half of a double click would remove the picture that has moved into this one's place.
      if (clicks > 1) return;
      const index = this.held.indexOf(picture);
      this.complain("");
      this.change(this.held.toSpliced(index, 1), `Removed ${picture.name}.`);
      const buttons = [...this.list.querySelectorAll("button")];
      (buttons[index] ?? buttons.at(-1) ?? this.box).focus({ preventScroll: true });
    });
    return html("li", "", [pictureElement(picture), remove]);
  }
}
