// The text that stands for a picture in a prompt, as transformers' processors write it.
import { invalid } from "../errors.js";
import { counted } from "../format.js";
import { type Placeholders, type Tower, tileTokensOf } from "../model/parts/tower.js";
import { sum } from "../sum.js";
import type { Tokenizer } from "../text/tokenizer.js";
import type { TileSpan } from "../wire/media.js";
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

  constructor(
    private readonly placeholders: Placeholders,
    private readonly tower: Tower,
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

  /** Where each tile's placeholders are, among the ids of an expanded text. */
  tilesIn(ids: readonly number[], grids: readonly Grid[]): Omit<TileSpan, "features">[] {
    const { fit } = this.tower.preparation;
    const tiles = grids.flatMap((grid) => {
      const columns = grid.size && fit.kind === "own" ? grid.size.width / fit.unit : undefined;
      const tile = {
        tokens: tileTokensOf(this.tower, grid.size),
        mutual: this.placeholders.mutual,
        ...(columns && { columns }),
      };
      return Array.from({ length: tileCountOf(grid) }, () => tile);
    });
    const positions = ids.flatMap((id, position) => (id === this.placeholders.token ? position : []));
    const expected = sum(tiles.map(({ tokens }) => tokens));
    if (positions.length !== expected) {
      const token = this.spelling(this.placeholders.token);
      throw invalid(`The prompt has ${positions.length} of the token ${token}, and its pictures need ${expected}.`);
    }
    let end = 0;
    return tiles.map((tile) => {
      end += tile.tokens;
      return { ...tile, start: positions[end - tile.tokens] };
    });
  }

  private textOf(grid: Grid): string {
    const { markup, token } = this.placeholders;
    const tile = this.spelling(token).repeat(tileTokensOf(this.tower, grid.size));
    if (markup.kind === "framed") return `\n\n${this.marker}${tile}${this.spelling(markup.end)}\n\n`;
    return markup.kind === "grid" ? gridText(grid, tile) : tile;
  }

  private spelling(id: number): string {
    return Buffer.from(this.tokenizer.bytesOf(id)).toString();
  }
}
