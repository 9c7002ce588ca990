// How a tile's pixels go into a tower, and which of its rows come out.
import { CHANNELS, patchGridOf, type Size, type Tower, tileRowsOf } from "../../shared/model/parts/tower.js";

/** A row for each patch, normalised and ordered by channel, frame, line and column, as the convolution's weights are. */
export function patchesOf(tower: Tower, pixels: Uint8Array, size?: Size): Float32Array {
  const { mean, deviation } = tower.preparation;
  const { side, frames = 1 } = tower.input;
  const tileWidth = size?.width ?? tower.preparation.side;
  const { width, height } = patchGridOf(tower, size);
  const levels = mean.map((_, channel) =>
    Float32Array.from({ length: 256 }, (_, byte) => (byte / 255 - mean[channel]) / deviation[channel]),
  );
  const rowLength = CHANNELS * frames * side ** 2;
  const rows = new Float32Array(tileRowsOf(tower, size) * rowLength);
  let at = rows.length - width * height * rowLength;
  for (let patch = 0; patch < width * height; patch++) {
    const corner = (Math.floor(patch / width) * tileWidth + (patch % width)) * side;
    for (let plane = 0; plane < CHANNELS * frames; plane++) {
      const channel = Math.floor(plane / frames);
      const level = levels[channel];
      for (let line = corner; line < corner + side * tileWidth; line += tileWidth) {
        for (let pixel = line; pixel < line + side; pixel++) rows[at++] = level[pixels[CHANNELS * pixel + channel]];
      }
    }
  }
  return rows;
}

/** The rows that the tower's readout takes, in its order. */
export function outputRowsOf(tower: Tower, size?: Size): number[] {
  const { gathering } = tower.output;
  const rows = Array.from({ length: tileRowsOf(tower, size) }, (_, row) => row).slice(tower.dropsClass ? 1 : 0);
  if (gathering.kind !== "squares") return rows;
  const { width } = patchGridOf(tower, size);
  const squareOf = (patch: number): number =>
    Math.floor(patch / width / gathering.side) * width + Math.floor((patch % width) / gathering.side);
  return rows.sort((a, b) => squareOf(a) - squareOf(b));
}
