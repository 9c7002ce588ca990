import { CHANNELS, type Size } from "../model/parts/tower.js";

export type { Size };

export interface Region extends Size {
  readonly left: number;
  readonly top: number;
}

export interface Bitmap extends Size {
  /** [height, width, 3]: red, green and blue. */
  readonly pixels: Uint8Array;
}

export function crop({ pixels, width: stride }: Bitmap, { left, top, width, height }: Region): Bitmap {
  const cropped = new Uint8Array(width * height * CHANNELS);
  for (let y = 0; y < height; y++) {
    const start = ((top + y) * stride + left) * CHANNELS;
    cropped.set(pixels.subarray(start, start + width * CHANNELS), y * width * CHANNELS);
  }
  return { pixels: cropped, width, height };
}
