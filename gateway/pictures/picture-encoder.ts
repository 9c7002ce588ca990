// One model's pictures, from their URLs to the tower's features. A picture is decoded and encoded once, however many
// requests send it.
import { setMaxListeners } from "node:events";
import pLimit from "p-limit";
import { invalid, RingletError } from "../../shared/errors.js";
import { formatBytes, MIB } from "../../shared/format.js";
import { type Tower, tileBytesOf, tileTokensOf } from "../../shared/model/parts/tower.js";
import { asOneTile, type Preparation } from "../../shared/model/preparation.js";
import type { PictureReader } from "../../shared/pictures/reader.js";
import { type Grid, tileCountOf } from "../../shared/pictures/tiles.js";
import { encodeAll } from "../engine/encode.js";
import type { JobRunner } from "../engine/job.js";
import type { FeatureCache } from "./feature-cache.js";
import { bytesAt, type PictureSource } from "./sources.js";

const PARALLEL_DOWNLOADS = 4;
/** For one request: as much as its body could have held. */
const MAX_DOWNLOADED_BYTES = 128 * MIB;

/** What all of a gateway's models have in common. */
export interface PictureServices {
  readonly reader: PictureReader;
  readonly cache: FeatureCache;
  /** Where pictures may be fetched from. */
  readonly hosts: readonly string[];
}

/** The request that pictures are for. */
export interface Asker {
  readonly allowance: { take(bytes: number): void };
  /** As in `submitAll`. */
  readonly owner: object;
  /** Must abort in the end. Work on a picture stops once every request that waits for it has aborted. */
  readonly signal: AbortSignal;
}

type Features = readonly Float32Array[];

/** The promise is wrapped in an object, so that awaiting a `Promise<Encoding>` does not wait for the tower too. */
export interface Encoding {
  /** For each tile. */
  readonly features: Promise<Features>;
}

export interface Picture {
  /** Differs whenever the tiles do. */
  readonly key: string;
  readonly grid: Grid;
  /** Resolves once the picture is decoded and its tiles are admitted, which is long before the tower has read them. */
  encode(): Promise<Encoding>;
}

interface Work {
  readonly admitted: Promise<Encoding>;
  readonly stop: AbortController;
  waiting: number;
}

/** Makes the error of a picture that cannot be used say which one it is. */
function naming({ param }: PictureSource): (error: unknown) => never {
  return (error) => {
    if (!(error instanceof RingletError) || error.kind !== "invalid") throw error;
    throw invalid(`Invalid '${param}': ${error.message}.`, { param, code: error.code, cause: error });
  };
}

export class PictureEncoder {
  readonly tally = { pictures: 0, decoded: 0, encodedTiles: 0 };
  private readonly underWay = new Map<string, Work>();

  /** `hidden` is the width of the model that the features go into. */
  constructor(
    private readonly model: { readonly name: string; readonly tower: Tower; readonly hidden: number },
    private readonly queue: JobRunner,
    private readonly services: PictureServices,
  ) {}

  get cachedBytes(): number {
    return this.services.cache.bytesOf(this.model.name);
  }

  /** Fetches each picture and reads its header, but decodes none. */
  async open(sources: readonly PictureSource[], asker: Asker): Promise<Picture[]> {
    const { allowance, signal } = asker;
    let downloadedBytes = 0;
    function take(bytes: number): void {
      downloadedBytes += bytes;
      if (downloadedBytes > MAX_DOWNLOADED_BYTES) {
        const message = `a request may download ${formatBytes(MAX_DOWNLOADED_BYTES)} of pictures; send fewer or smaller ones`;
        throw invalid(message, { code: "image_too_large" });
      }
      allowance.take(bytes);
    }
    const fetching = { hosts: this.services.hosts, take, signal };
    const files = await pLimit(PARALLEL_DOWNLOADS).map(sources, (source) =>
      bytesAt(source.url, fetching).catch(naming(source)),
    );
    const pictures: Picture[] = [];
    // One by one, so that other requests' pictures get their turns.
    for (const [index, source] of sources.entries())
      pictures.push(await this.openOne(source, files[index], asker).catch(naming(source)));
    return pictures;
  }

  close(): void {
    for (const { stop } of this.underWay.values())
      stop.abort(new RingletError("unavailable", "The model was unloaded."));
    this.services.cache.forget(this.model.name);
  }

  private async openOne(source: PictureSource, bytes: Uint8Array, asker: Asker): Promise<Picture> {
    const { reader, cache } = this.services;
    const { name, tower, hidden } = this.model;
    const preparation = source.lowDetail ? asOneTile(tower.preparation) : tower.preparation;
    const hash = Buffer.from(await crypto.subtle.digest("SHA-256", bytes)).toString("base64url");
    const key = preparation === tower.preparation ? hash : `${hash}/whole`;
    const known = cache.get(name, key);
    const grid = known?.grid ?? (await reader.gridOf(bytes, preparation, asker.signal));

    const begin = async (): Promise<Encoding> => {
      const featureBytes = tileTokensOf(tower, grid.size) * hidden * Float32Array.BYTES_PER_ELEMENT;
      if (!known) asker.allowance.take(tileCountOf(grid) * (featureBytes + tileBytesOf(tower, grid.size)));
      this.tally.pictures++;
      const encoded = known ?? cache.get(name, key);
      if (encoded) return { features: Promise.resolve(encoded.features) };
      return this.join(key, asker.signal, (until) => this.encode(key, bytes, preparation, asker.owner, until));
    };
    let begun: Promise<Encoding> | undefined;
    return { key, grid, encode: () => (begun ??= begin().catch(naming(source))) };
  }

  /** Waits for the work on a picture, which it starts unless another request has. */
  private join(key: string, signal: AbortSignal, start: (until: AbortSignal) => Promise<Encoding>): Promise<Encoding> {
    signal.throwIfAborted();
    const work = this.underWay.get(key) ?? this.track(key, start);
    work.waiting++;
    const leave = (): void => {
      if (--work.waiting === 0) work.stop.abort(signal.reason);
    };
    signal.addEventListener("abort", leave, { signal: work.stop.signal });
    return work.admitted;
  }

  private track(key: string, start: (until: AbortSignal) => Promise<Encoding>): Work {
    const stop = new AbortController();
    setMaxListeners(0, stop.signal);
    const work = { admitted: start(stop.signal), stop, waiting: 0 };
    this.underWay.set(key, work);
    stop.signal.addEventListener("abort", () => this.underWay.delete(key));
    const end = (): void => stop.abort();
    work.admitted.then(({ features }) => features).then(end, end);
    return work;
  }

  private async encode(
    key: string,
    bytes: Uint8Array,
    preparation: Preparation,
    owner: object,
    until: AbortSignal,
  ): Promise<Encoding> {
    const { reader, cache } = this.services;
    const { tiles, grid } = await reader.tilesOf(bytes, preparation, until);
    this.tally.decoded++;
    const inputs = tiles.map((pixels) => ({ pixels, size: grid.size }));
    const outputs = encodeAll(this.queue, inputs, until, owner);
    // If the queue refused the tiles, `outputs` has failed already, and the client can still be given a status.
    await Promise.race([outputs, Promise.resolve()]);
    return {
      features: outputs.then((views) => {
        until.throwIfAborted();
        // A view would keep its whole step's results in memory.
        const features = views.map((view) => view.slice());
        this.tally.encodedTiles += features.length;
        cache.set(this.model.name, key, { grid, features });
        return features;
      }),
    };
  }
}

/** Decodes the pictures one by one, and resolves when all are admitted. */
export async function encodeInTurn(pictures: readonly Picture[]): Promise<Encoding[]> {
  const encodings: Encoding[] = [];
  for (const picture of pictures) encodings.push(await picture.encode());
  return encodings;
}
