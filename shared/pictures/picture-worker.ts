// The process that decodes pictures.
import { messageOf, RingletError } from "../errors.js";
import type { Preparation } from "../model/preparation.js";
import { serveParent } from "../process-rpc.js";
import type { Size } from "./bitmap.js";
import { cutIntoTiles, type Tiled } from "./tiles.js";

/** Imported late, so that an install without sharp's binary gets an answer and not a crash. */
function decoder(): Promise<typeof import("./decode.js")> {
  return import("./decode.js").catch((error) => {
    const [reason] = messageOf(error).split("\n");
    const message = `Pictures need the package sharp, which did not load (${reason}). Install Ringlet again, with its optional dependencies.`;
    throw new RingletError("unsupported", message);
  });
}

const api = {
  sizeOf: async (bytes: Uint8Array): Promise<Size> => (await decoder()).sizeOf(bytes),

  tilesOf: async (bytes: Uint8Array, preparation: Preparation): Promise<Tiled> =>
    cutIntoTiles(await (await decoder()).decode(bytes), preparation),
};
export type PictureApi = typeof api;

serveParent(api);
