// A picture in a message: how a file becomes one, and how it is shown.
import { html } from "./dom.js";
import { formatBytes } from "./format.js";

export interface Picture {
  readonly name: string;
  /** A data URL. Empty for a picture that the browser had no room to keep across a reload. */
  readonly url: string;
}

const MAX_FILE_BYTES = 64 * 2 ** 20;
const MAX_NAME_CHARACTERS = 200;
/** No supported model reads more. */
const MAX_EDGE_PIXELS = 2048;
/** Every message sends the conversation's pictures again, and a tab's storage holds about 5 MB. */
const MAX_BYTES = 512 * 1024;
const QUALITY = 0.85;
const SHRINK = 0.8;

/** The types that the gateway reads, by their first bytes. A file's own type only follows its name. */
const SIGNATURES = {
  "image/png": /^.PNG/s,
  "image/jpeg": /^\xff\xd8\xff/,
  "image/gif": /^GIF8/,
  "image/webp": /^RIFF.{4}WEBP/s,
};

async function typeOf(file: Blob): Promise<string | undefined> {
  const start = String.fromCharCode(...new Uint8Array(await file.slice(0, 12).arrayBuffer()));
  return Object.entries(SIGNATURES).find(([, signature]) => signature.test(start))?.[0];
}

function dataUrlOf(blob: Blob): Promise<string> {
  const reader = new FileReader();
  reader.readAsDataURL(blob);
  return new Promise((resolve, reject) => {
    reader.addEventListener("load", () => resolve(String(reader.result)));
    reader.addEventListener("error", () => reject(reader.error));
  });
}

function isOpaque({ data }: ImageData): boolean {
  for (let alpha = 3; alpha < data.length; alpha += 4) if (data[alpha] < 255) return false;
  return true;
}

async function scaled(bitmap: ImageBitmap, scale: number): Promise<Blob> {
  const [width, height] = [bitmap.width, bitmap.height].map((edge) => Math.max(1, Math.round(edge * scale)));
  const canvas = new OffscreenCanvas(width, height);
  const context = canvas.getContext("2d");
  if (!context) throw new Error("no canvas");
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, 0, 0, width, height);
  // JPEG has no transparency. A browser that cannot write WebP writes PNG instead.
  const type = isOpaque(context.getImageData(0, 0, width, height)) ? "image/jpeg" : "image/webp";
  const file = await canvas.convertToBlob({ type, quality: QUALITY });
  return file.size <= MAX_BYTES ? file : scaled(bitmap, scale * SHRINK);
}

/** A small file is sent as it is. Anything else that the browser can decode is turned upright and scaled down. */
async function sendable(file: Blob): Promise<Blob> {
  const bitmap = await createImageBitmap(file);
  try {
    const scale = Math.min(1, MAX_EDGE_PIXELS / Math.max(bitmap.width, bitmap.height));
    const type = await typeOf(file);
    return type && scale === 1 && file.size <= MAX_BYTES ? new Blob([file], { type }) : await scaled(bitmap, scale);
  } finally {
    bitmap.close();
  }
}

/** Resolves with a sentence for the reader if the file will not do. */
export async function readPicture(file: File): Promise<Picture | string> {
  const name = file.name.slice(0, MAX_NAME_CHARACTERS) || "Picture";
  if (file.size > MAX_FILE_BYTES)
    return `${name} has ${formatBytes(file.size)}, and a picture may have ${formatBytes(MAX_FILE_BYTES)}.`;
  try {
    return { name, url: await dataUrlOf(await sendable(file)) };
  } catch {
    return `${name} is not a picture that this browser can read. Use PNG, JPEG, WebP or GIF.`;
  }
}

export function isKept({ url }: Picture): boolean {
  return url !== "";
}

export function pictureElement(picture: Picture): HTMLElement {
  const { name, url } = picture;
  if (!isKept(picture)) return html("span", "picture lost", [html("bdi", "", [name]), " was not kept"]);
  return Object.assign(html("img", "picture"), { src: url, alt: name, title: name, draggable: false });
}
