// How a picture becomes the tiles that a tower reads, from the model's image processor's settings.
import { z } from "zod";
import { invalid, parseAs } from "../errors.js";
import { type Companions, readCompanion } from "./companions.js";

export const PICTURE_FILES = ["preprocessor_config.json", "processor_config.json"] as const;

export type Filter = "bilinear" | "bicubic" | "lanczos";

export type Fit =
  /** One tile, whatever the picture's shape. */
  | { readonly kind: "stretch" }
  /** One tile, from the middle of the picture once its shorter edge has this length. */
  | { readonly kind: "crop"; readonly shortestEdge: number }
  /** Idefics3's: scaled to `longestEdge` and, if it `splits`, cut into tiles. The whole picture is the last tile. */
  | { readonly kind: "tiles"; readonly longestEdge: number; readonly splits: boolean };

export interface Preparation {
  /** A tile's, in pixels. */
  readonly side: number;
  readonly fit: Fit;
  readonly filter: Filter;
  /** For red, green and blue: the tower reads (byte ÷ 255 − mean) ÷ deviation. */
  readonly mean: readonly number[];
  readonly deviation: readonly number[];
}

/** By Pillow's numbers. */
const FILTERS = { 1: "lanczos", 2: "bilinear", 3: "bicubic" } as const;
const edge = z.int().min(1).max(8192);
const perChannel = z.union([z.number().transform((value) => [value, value, value]), z.array(z.number()).length(3)]);

const settingsSchema = z.object({
  size: z.union([edge, z.object({ shortest_edge: edge.nullish(), longest_edge: edge.nullish() })]).nullish(),
  resample: z.literal([1, 2, 3], "only Lanczos, bilinear and bicubic resampling are supported").nullish(),
  image_mean: perChannel.nullish(),
  image_std: perChannel.nullish(),
  do_normalize: z.boolean().nullish(),
  do_image_splitting: z.boolean().nullish(),
  do_pad: z.boolean().nullish(),
});

/** Undefined when the model has no image processor. Newer releases of transformers save it inside the processor's file. */
export function pictureSettingsIn(companions: Companions): unknown {
  const [own, combined] = PICTURE_FILES;
  return (
    readCompanion(companions, combined, { image_processor: z.unknown().optional() }).image_processor ?? companions[own]
  );
}

function fitOf(settings: z.infer<typeof settingsSchema>, side: number, tiled: boolean): Fit {
  const { size, do_image_splitting, do_pad } = settings;
  const { shortest_edge, longest_edge } = typeof size === "number" ? { shortest_edge: size } : (size ?? {});
  if (tiled) return { kind: "tiles", longestEdge: longest_edge ?? 4 * side, splits: do_image_splitting ?? true };
  if (!shortest_edge) return { kind: "stretch" };
  if (do_pad) throw invalid("the image processor sets do_pad, but padding pictures to a square is not supported");
  if (shortest_edge < side) throw invalid(`the image processor's size is less than the ${side} pixels of a tile`);
  return { kind: "crop", shortestEdge: shortest_edge };
}

/** `usual` is what the family's processor does where its settings are silent. */
export function preparationOf(
  companions: Companions,
  side: number,
  usual: { readonly filter: Filter; readonly tiled?: boolean },
): Preparation {
  const stated = pictureSettingsIn(companions);
  if (!stated) throw invalid(`it has no ${PICTURE_FILES[0]}, which says how to prepare a picture`);
  const settings = parseAs(settingsSchema, stated, PICTURE_FILES[0]);
  const { resample, do_normalize, image_mean, image_std } = settings;
  return {
    side,
    fit: fitOf(settings, side, usual.tiled ?? false),
    filter: resample ? FILTERS[resample] : usual.filter,
    mean: do_normalize === false ? [0, 0, 0] : (image_mean ?? [0.5, 0.5, 0.5]),
    deviation: do_normalize === false ? [1, 1, 1] : (image_std ?? [0.5, 0.5, 0.5]),
  };
}

/** For a picture at low detail. A preparation that never cuts one up is returned as it is. */
export function asOneTile(preparation: Preparation): Preparation {
  const { fit } = preparation;
  return fit.kind === "tiles" && fit.splits ? { ...preparation, fit: { ...fit, splits: false } } : preparation;
}
