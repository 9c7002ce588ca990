// The text that stands for a picture in a prompt, as transformers' processors write it.
import { invalid } from "../errors.js";
import { counted } from "../format.js";
import type { Placeholders } from "../model/parts/tower.js";
import { sum } from "../sum.js";
import type { Tokenizer } from "../text/tokenizer.js";
import { type Grid, tileCountOf } from "./tiles.js";

const AROUND_TILE = "<fake_token_around_image>";
const WHOLE_PICTURE = "<global-img>";

function gridText({ rows, columns }: Grid, tile: string): string {
  let text = "";
  for (let row = 1; row <= rows; row++) {
    for (let column = 1; column <= columns; column++) text += `${AROUND_TILE}<row_${row}_col_${column}>${tile}`;
    text += row < rows ? "\n" : "\n\n";
  }
  return text + AROUND_TILE + WHOLE_PICTURE + tile + AROUND_TILE;
}

export class PictureText {
  /** What a template writes for a picture, such as `<image>`. */
  readonly marker: string;

  /** `tileTokens` is `tileTokensOf(tower)`. */
  constructor(
    readonly placeholders: Placeholders,
    readonly tileTokens: number,
    private readonly tokenizer: Pick<Tokenizer, "bytesOf">,
  ) {
    const { markup, token } = placeholders;
    this.marker = this.spelling(markup.kind === "framed" ? markup.start : token);
  }

  /** Replaces each marker with all the placeholders of its picture. `grids` are in the text's order. */
  expand(text: string, grids: readonly Grid[]): string {
    const [opening, ...rest] = text.split(this.marker);
    if (rest.length !== grids.length)
      throw invalid(`The prompt has ${rest.length} of ${this.marker} for ${counted(grids.length, "picture")}.`);
    return opening + rest.map((after, index) => this.textOf(grids[index]) + after).join("");
  }

  /** Where each tile's `tileTokens` placeholders begin, among the ids of an expanded text. */
  tileStarts(ids: readonly number[], grids: readonly Grid[]): number[] {
    const positions = ids.flatMap((id, position) => (id === this.placeholders.token ? position : []));
    const expected = this.tileTokens * sum(grids.map(tileCountOf));
    if (positions.length !== expected) {
      const token = this.spelling(this.placeholders.token);
      throw invalid(`The prompt has ${positions.length} of the token ${token}, and its pictures need ${expected}.`);
    }
    return positions.filter((_, index) => index % this.tileTokens === 0);
  }

  private textOf(grid: Grid): string {
    const { markup, token } = this.placeholders;
    const tile = this.spelling(token).repeat(this.tileTokens);
    if (markup.kind === "framed") return `\n\n${this.marker}${tile}${this.spelling(markup.end)}\n\n`;
    return markup.kind === "grid" ? gridText(grid, tile) : tile;
  }

  private spelling(id: number): string {
    return Buffer.from(this.tokenizer.bytesOf(id)).toString();
  }
}
