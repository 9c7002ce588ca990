// From a file's bytes to the pixels that Pillow gives transformers. Only the worker imports this, since sharp's settings
// hold for a whole process.
import sharp, { type Sharp } from "sharp";
import { invalid, messageOf } from "../errors.js";
import { oneLine } from "../format.js";
import { CHANNELS } from "../model/parts/tower.js";
import type { Bitmap, Size } from "./bitmap.js";
import { flattened, fromInks } from "./colours.js";
import { checkSize } from "./limits.js";

sharp.block({ operation: ["VipsForeignLoad"] });
sharp.unblock({ operation: ["Png", "Jpeg", "Webp", "Nsgif"].map((format) => `VipsForeignLoad${format}Buffer`) });
sharp.cache(false);

/** Many phones write JPEGs that draw a warning. Pillow ignores a colour profile, so the models never saw one applied. */
function opened(bytes: Uint8Array): Sharp {
  return sharp(bytes, { failOn: "error", autoOrient: true, ignoreIcc: true, limitInputPixels: false });
}

function damaged(error: unknown): never {
  const reason = oneLine(messageOf(error).split("\n")[0]);
  throw invalid(`the picture is damaged or cut short (${reason})`, { code: "image_parse_error" });
}

async function headerOf(bytes: Uint8Array): Promise<{ size: Size; inks: boolean }> {
  const { autoOrient: size, space } = await opened(bytes).metadata().catch(damaged);
  checkSize(size);
  return { size, inks: space === "cmyk" };
}

/** Once it is turned upright. */
export async function sizeOf(bytes: Uint8Array): Promise<Size> {
  return (await headerOf(bytes)).size;
}

/** Of an animation, the first frame. */
export async function decode(bytes: Uint8Array): Promise<Bitmap> {
  const { inks } = await headerOf(bytes);
  const image = inks ? opened(bytes).pipelineColourspace("cmyk").toColourspace("cmyk") : opened(bytes);
  const { data, info } = await image.raw().toBuffer({ resolveWithObject: true }).catch(damaged);
  // Loops that meet only one kind of array run faster.
  const values = new Uint8Array(data.buffer, data.byteOffset, data.length);
  const pixels = info.channels === CHANNELS ? values : inks ? fromInks(values) : flattened(values);
  return { pixels, width: info.width, height: info.height };
}
