// How a tile's pixels go into a tower, and which of its rows come out.
import { CHANNELS, gridSideOf, type Tower, tileRowsOf } from "../../shared/model/parts/tower.js";

/** A row for each patch, normalised and ordered by channel, line and column, as the convolution's weights are. */
export function patchesOf(tower: Tower, pixels: Uint8Array): Float32Array {
  const { side: tileSide, mean, deviation } = tower.preparation;
  const { side } = tower.input;
  const grid = gridSideOf(tower);
  const levels = mean.map((_, channel) =>
    Float32Array.from({ length: 256 }, (_, byte) => (byte / 255 - mean[channel]) / deviation[channel]),
  );
  const rows = new Float32Array(tileRowsOf(tower) * CHANNELS * side ** 2);
  let at = rows.length - grid ** 2 * CHANNELS * side ** 2;
  for (let patch = 0; patch < grid ** 2; patch++) {
    const corner = (Math.floor(patch / grid) * tileSide + (patch % grid)) * side;
    for (const [channel, level] of levels.entries()) {
      for (let line = corner; line < corner + side * tileSide; line += tileSide) {
        for (let pixel = line; pixel < line + side; pixel++) rows[at++] = level[pixels[CHANNELS * pixel + channel]];
      }
    }
  }
  return rows;
}

/** The rows that the tower's readout takes, in its order. */
export function outputRowsOf(tower: Tower): number[] {
  const { gathering } = tower.output;
  const rows = Array.from({ length: tileRowsOf(tower) }, (_, row) => row).slice(tower.dropsClass ? 1 : 0);
  if (gathering.kind !== "squares") return rows;
  const grid = gridSideOf(tower);
  const squareOf = (patch: number): number =>
    Math.floor(patch / grid / gathering.side) * grid + Math.floor((patch % grid) / gathering.side);
  return rows.sort((a, b) => squareOf(a) - squareOf(b));
}
