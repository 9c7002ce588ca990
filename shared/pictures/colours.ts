// From four channels to red, green and blue, with Pillow's roundings. Both work in place, to spare a large copy.
import { CHANNELS } from "../model/parts/tower.js";

const WHITE = 255;
/** On white, nothing can be made out of a picture that has no value below this. */
const FAINT = 192;

function blended(value: number, alpha: number, background: number): number {
  const sum = (value * alpha + background * (255 - alpha) + 128) << 7;
  return ((sum >> 8) + sum) >> 15;
}

/** White, as in transformers, unless that would hide everything, as it does light text on nothing. */
function backgroundFor(rgba: Uint8Array): number {
  let drawn = false;
  for (let at = 0; at < rgba.length; at += 4) {
    const alpha = rgba[at + 3];
    if (alpha === 0) continue;
    if (blended(Math.min(rgba[at], rgba[at + 1], rgba[at + 2]), alpha, WHITE) < FAINT) return WHITE;
    drawn ||= blended(Math.max(rgba[at], rgba[at + 1], rgba[at + 2]), alpha, 0) > WHITE - FAINT;
  }
  return drawn ? 0 : WHITE;
}

export function flattened(rgba: Uint8Array): Uint8Array {
  const background = backgroundFor(rgba);
  let out = 0;
  for (let at = 0; at < rgba.length; at += 4) {
    const alpha = rgba[at + 3];
    for (let channel = 0; channel < CHANNELS; channel++) rgba[out++] = blended(rgba[at + channel], alpha, background);
  }
  return rgba.subarray(0, out);
}

export function fromInks(cmyk: Uint8Array): Uint8Array {
  let out = 0;
  for (let at = 0; at < cmyk.length; at += 4) {
    const light = WHITE - cmyk[at + 3];
    for (let channel = 0; channel < CHANNELS; channel++) {
      const absorbed = cmyk[at + channel] * light + 128;
      cmyk[out++] = light - (((absorbed >> 8) + absorbed) >> 8);
    }
  }
  return cmyk.subarray(0, out);
}
