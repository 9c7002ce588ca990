/** A text that is indexed as Python and the tokenizer index it, by code point. JavaScript counts an emoji twice. */
export class CodePoints {
  /** Where each code point begins, and then the text's end. Absent when each is one unit. */
  private readonly places: Uint32Array | undefined;

  constructor(private readonly text: string) {
    if (!/[\ud800-\udbff]/.test(text)) return;
    const places = new Uint32Array(text.length + 1);
    let count = 0;
    for (let at = 0; at < text.length; at += (text.codePointAt(at) ?? 0) > 0xffff ? 2 : 1) places[count++] = at;
    this.places = places.fill(text.length, count);
  }

  slice(start: number, end: number): string {
    return this.text.slice(this.places?.[start] ?? start, this.places?.[end] ?? end);
  }
}
