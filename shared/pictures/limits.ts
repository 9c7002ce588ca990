// What a picture may be. All of it is checked before any pixel is decoded.
import { invalid, type RingletError } from "../errors.js";
import { formatBytes, MIB } from "../format.js";
import type { Size } from "./bitmap.js";

export const MAX_PICTURE_BYTES = 32 * MIB;
const MAX_PICTURE_PIXELS = 128_000_000;
const MAX_PICTURE_EDGE = 100_000;
/** In one request. */
export const MAX_PICTURES = 128;

/** By a file's first bytes, read as Latin-1. Its name and its media type are often wrong. */
const READABLE = /^(\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF.{4}WEBP)/s;
const UNREADABLE = [
  ["AVIF", /^.{4}ftypavi[fs]/s],
  ["HEIC", /^.{4}ftyp(hei|hev|mif1|msf1)/s],
  ["TIFF", /^(II\*\0|MM\0\*)/],
  ["BMP", /^BM/],
  ["PDF", /^%PDF/],
  ["HTML", /<(!doctype )?html/i],
  ["SVG", /<svg/],
] as const;

export function tooManyBytes(): RingletError {
  const message = `the picture is over the limit of ${formatBytes(MAX_PICTURE_BYTES)}; compress or shrink it`;
  return invalid(message, { code: "image_too_large" });
}

export function checkFile(bytes: Uint8Array): void {
  if (bytes.length > MAX_PICTURE_BYTES) throw tooManyBytes();
  const opening = Buffer.from(bytes.subarray(0, 1024)).toString("latin1");
  if (READABLE.test(opening)) return;
  const format = UNREADABLE.find(([, pattern]) => pattern.test(opening))?.[0];
  const what = format ?? (bytes.length === 0 ? "empty" : "in no known format");
  throw invalid(`the picture is ${what}; send a PNG, JPEG, WebP or GIF`, { code: "invalid_image_format" });
}

export function checkSize({ width, height }: Size): void {
  if (width * height <= MAX_PICTURE_PIXELS && Math.max(width, height) <= MAX_PICTURE_EDGE) return;
  const limits = `${MAX_PICTURE_PIXELS / 1e6} megapixels and ${MAX_PICTURE_EDGE} pixels along an edge`;
  throw invalid(`the picture is ${width} × ${height}, and may have ${limits}; shrink it`, { code: "image_too_large" });
}
