// From a picture's file to its tiles, in child processes. There a decoder can be stopped, gives all of its memory back,
// and cannot bring its caller down. None starts before the first picture.
import { invalid } from "../errors.js";
import type { Preparation } from "../model/preparation.js";
import { ProcessPool } from "../process-pool.js";
import { checkFile } from "./limits.js";
import type { PictureApi } from "./picture-worker.js";
import { type Grid, gridOf, type Tiled } from "./tiles.js";

const TIME_LIMIT_MS = 60_000;
/** Pixels are outside the heap. The limit on them holds a process to about 1 GiB. */
const HEAP_LIMIT_MIB = 256;
const MAX_WORKERS = 2;

export class PictureReader {
  private readonly pool = new ProcessPool<PictureApi>({
    script: new URL("./picture-worker.js", import.meta.url),
    heapMiB: HEAP_LIMIT_MIB,
    timeoutMs: () => TIME_LIMIT_MS,
    maxWorkers: MAX_WORKERS,
    whenEnded(cause) {
      const message = `the picture's decoder ran out of memory or of its ${TIME_LIMIT_MS / 1000} s; shrink it`;
      return invalid(message, { code: "image_parse_error", cause });
    },
  });

  /** Reads only the header. */
  async gridOf(bytes: Uint8Array, preparation: Preparation, signal?: AbortSignal): Promise<Grid> {
    checkFile(bytes);
    return gridOf(await this.pool.run((worker) => worker.call("sizeOf", bytes), signal), preparation);
  }

  async tilesOf(bytes: Uint8Array, preparation: Preparation, signal?: AbortSignal): Promise<Tiled> {
    checkFile(bytes);
    return this.pool.run((worker) => worker.call("tilesOf", bytes, preparation), signal);
  }

  /** Ends its processes, which would otherwise keep this one alive for a minute. */
  close(): void {
    this.pool.end();
  }
}
