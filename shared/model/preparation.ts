// How a picture becomes the tiles that a tower reads, from the model's image processor's settings.
import { z } from "zod";
import { invalid, parseAs } from "../errors.js";
import { MAX_PASS_VALUES } from "../step-limits.js";
import { type Companions, readCompanion } from "./companions.js";

export const PICTURE_FILES = ["preprocessor_config.json", "processor_config.json"] as const;

export type Filter = "bilinear" | "bicubic" | "lanczos";

export type Fit =
  /** One tile, whatever the picture's shape. */
  | { readonly kind: "stretch" }
  /** One tile, from the middle of the picture once its shorter edge has this length. */
  | { readonly kind: "crop"; readonly shortestEdge: number }
  /** Idefics3's: scaled to `longestEdge` and, if it `splits`, cut into tiles. The whole picture is the last tile. */
  | { readonly kind: "tiles"; readonly longestEdge: number; readonly splits: boolean }
  /** Qwen's: one tile in the picture's own shape, whose edges are multiples of `unit`. */
  | { readonly kind: "own"; readonly unit: number; readonly leastPixels: number; readonly mostPixels: number };

export interface Preparation {
  /** The edge of a tile, in pixels. A tile in a picture's own shape has at most this square's area. */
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

function coloursOf(
  { resample, do_normalize, image_mean, image_std }: z.infer<typeof settingsSchema>,
  usualFilter: Filter,
): Omit<Preparation, "side" | "fit"> {
  return {
    filter: resample ? FILTERS[resample] : usualFilter,
    mean: do_normalize === false ? [0, 0, 0] : (image_mean ?? [0.5, 0.5, 0.5]),
    deviation: do_normalize === false ? [1, 1, 1] : (image_std ?? [0.5, 0.5, 0.5]),
  };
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
  return { side, fit: fitOf(settings, side, usual.tiled ?? false), ...coloursOf(settings, usual.filter) };
}

/** Time in the tower grows with the square of a picture's area, so there is a limit below the processors' own. */
const MOST_OWN_TOKENS = 1600;
const LOW_DETAIL_TOKENS = 256;

/** For a tower that reads a picture in its own shape. `unit` pixels square make a token, of `hidden` values. */
export function ownShapeOf(companions: Companions, unit: number, hidden: number): Preparation {
  const pixels = z.int().min(1).nullish();
  const schema = settingsSchema.extend({
    size: z.object({ shortest_edge: pixels, longest_edge: pixels }).nullish(),
    min_pixels: pixels,
    max_pixels: pixels,
  });
  const { size, min_pixels, max_pixels, ...settings } = parseAs(
    schema,
    pictureSettingsIn(companions),
    PICTURE_FILES[0],
  );
  const mostTokens = Math.min(MOST_OWN_TOKENS, Math.floor(Math.sqrt(MAX_PASS_VALUES / hidden)) ** 2);
  const mostPixels = Math.min(max_pixels ?? size?.longest_edge ?? Infinity, mostTokens * unit ** 2);
  return {
    side: unit * Math.ceil(Math.sqrt(mostPixels) / unit),
    fit: { kind: "own", unit, leastPixels: min_pixels ?? size?.shortest_edge ?? 0, mostPixels },
    ...coloursOf(settings, "bicubic"),
  };
}

/** For a picture at low detail. A preparation that never cuts one up is returned as it is. */
export function asOneTile(preparation: Preparation): Preparation {
  const { fit } = preparation;
  if (fit.kind === "own") {
    return { ...preparation, fit: { ...fit, mostPixels: Math.min(fit.mostPixels, LOW_DETAIL_TOKENS * fit.unit ** 2) } };
  }
  return fit.kind === "tiles" && fit.splits ? { ...preparation, fit: { ...fit, splits: false } } : preparation;
}
