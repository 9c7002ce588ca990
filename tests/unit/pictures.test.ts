// Decoding, resampling and tiling, to the byte against Pillow and transformers.
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { crc32 } from "node:zlib";
import sharp from "sharp";
import { afterAll, describe, expect, it } from "vitest";
import { PictureReader } from "../../dist/shared/pictures/reader.js";
import { FeatureCache } from "../../gateway/pictures/feature-cache.js";
import { MIB } from "../../shared/format.js";
import { decode, sizeOf } from "../../shared/pictures/decode.js";
import { cutIntoTiles, gridOf } from "../../shared/pictures/tiles.js";
import { FULL, fixture, open, readJson } from "../support/fixtures.js";
import { pictureFile, SEEING, seeing, visionReference } from "../support/pictures.js";

const reference = readJson(fixture("pictures", "reference.json"));
const file = (name) => readFileSync(fixture("pictures", name));
const digest = (bytes) => createHash("sha256").update(bytes).digest("hex").slice(0, 16);
const SMOLVLM = { side: 512, filter: "lanczos", fit: { kind: "tiles", longestEdge: 2048, splits: true } };
const LLAVA = { side: 336, filter: "bicubic", fit: { kind: "crop", shortestEdge: 336 } };

const reader = new PictureReader();
afterAll(() => reader.close());

/** As record_pictures.py draws it. */
function pattern(width, height) {
  const pixels = Uint8Array.from({ length: 3 * width * height }, (_, at) => {
    const [y, x, channel] = [Math.floor(at / 3 / width), Math.floor(at / 3) % width, at % 3];
    return 7 * x * x + 13 * y * (channel + 1) + 3 * x * y + 50 * channel;
  });
  return { pixels, width, height };
}

const plain = (width, height) => sharp({ create: { width, height, channels: 3, background: "#204060" } });

/** A PNG whose header claims this size, and which has next to no pixels. */
function claiming(width, height) {
  const bytes = file("grey.png");
  bytes.writeUInt32BE(width, 16);
  bytes.writeUInt32BE(height, 20);
  bytes.writeUInt32BE(crc32(bytes.subarray(12, 29)), 29);
  return bytes;
}

describe("decoding", () => {
  it.each(reference.files)("gives Pillow's pixels for $file", async (expected) => {
    const { width, height, pixels } = await decode(file(expected.file));
    expect({ file: expected.file, width, height, digest: digest(pixels) }).toEqual(expected);
    expect(await sizeOf(file(expected.file))).toEqual({ width, height });
  });

  it.each([
    ["dark text on white", [10, 10, 10, 255], [10, 10, 10, 255, 255, 255]],
    ["light text on black", [240, 240, 240, 255], [240, 240, 240, 0, 0, 0]],
    ["nothing on white", [255, 255, 255, 0], [255, 255, 255, 255, 255, 255]],
  ])("puts %s", async (_, ink, expected) => {
    const raw = { width: 2, height: 1, channels: 4 };
    const png = await sharp(Uint8Array.of(...ink, 0, 0, 0, 0), { raw })
      .png()
      .toBuffer();
    expect([...(await decode(png)).pixels]).toEqual(expected);
  });

  it("reads a JPEG with stray bytes between its segments, as some phones write", async () => {
    const bytes = file("plain.jpg");
    const scan = bytes.indexOf(Buffer.of(0xff, 0xda));
    const sloppy = Buffer.concat([bytes.subarray(0, scan), Buffer.of(1, 2, 3), bytes.subarray(scan)]);
    expect(await decode(sloppy)).toEqual(await decode(bytes));
  });

  it("has every other loader blocked", async () => {
    for (const bytes of [await plain(4, 4).tiff().toBuffer(), Buffer.from('<svg width="4" height="4"></svg>')])
      await expect(decode(bytes)).rejects.toThrow("unsupported image format");
  });
});

describe("tiles", () => {
  it.each(reference.tiled)(
    "equal transformers' for pictures of any shape: $preparation.fit",
    ({ preparation, digests }) => {
      const tiled = reference.shapes.map(([width, height]) => cutIntoTiles(pattern(width, height), preparation));
      expect(tiled.map(({ tiles }) => digest(Buffer.concat(tiles)))).toEqual(digests);
    },
  );

  it.each(reference.grids)(
    "are counted as transformers does at $longestEdge pixels",
    ({ longestEdge, side, grids }) => {
      const preparation = { side, fit: { ...SMOLVLM.fit, longestEdge } };
      const found = reference.gridShapes.map(([width, height]) => gridOf({ width, height }, preparation));
      expect(found.map(({ rows, columns }) => [rows, columns])).toEqual(grids);
    },
  );

  it.each([...SEEING, "clip", "siglip"])("of %s equal those of its own processor", async (family) => {
    const { preparation } = (await open(seeing(family))).spec.tower;
    for (const { file } of visionReference(family).pictures) {
      const { tiles, grid } = await reader.tilesOf(pictureFile(file), preparation);
      expect(digest(Buffer.concat(tiles))).toBe(digest(readFileSync(fixture("vision", family, `pixels/${file}.rgb`))));
      expect(await reader.gridOf(pictureFile(file), preparation)).toEqual(grid);
    }
  });
});

describe("the reader", () => {
  const isPlain = (tile) => tile.every((value, at) => value === [0x20, 0x40, 0x60][at % 3]);

  it("crops a long thin screenshot without scaling all of it", async () => {
    const { tiles } = await reader.tilesOf(await plain(2, 100_000).png().toBuffer(), LLAVA);
    expect(tiles.map((tile) => [tile.length, isPlain(tile)])).toEqual([[336 * 336 * 3, true]]);
  });

  it.runIf(FULL)("reads a phone's 50 megapixels, turned upright", async () => {
    const photo = await plain(8160, 6144).withMetadata({ orientation: 6 }).png({ compressionLevel: 1 }).toBuffer();
    const { tiles, grid } = await reader.tilesOf(photo, SMOLVLM);
    expect([grid, tiles.length, tiles.every(isPlain)]).toEqual([{ rows: 4, columns: 4 }, 17, true]);
  });

  it("counts the tiles of 128 megapixels from the header alone", async () => {
    expect(await reader.gridOf(claiming(16_000, 8000), SMOLVLM)).toEqual({ rows: 2, columns: 4 });
  });

  it.each([
    ["too many pixels", claiming(16_000, 8001), "is 16000 × 8001, and may have 128 megapixels"],
    ["too long an edge", claiming(1, 100_001), "100000 pixels along an edge"],
    ["too many bytes", Buffer.concat([file("plain.jpg"), Buffer.alloc(32 * MIB)]), "over the limit of 32 MiB"],
    ["HEIC", Buffer.from("\0\0\0\x18ftypheic\0\0\0\0"), "is HEIC; send a PNG, JPEG, WebP or GIF"],
    ["SVG", Buffer.from('<?xml version="1.0"?>\n<svg/>'), "is SVG"],
    ["nothing", Buffer.alloc(0), "is empty"],
    ["a header that is cut short", file("plain.jpg").subarray(0, 40), "damaged or cut short"],
    ...["plain.jpg", "alpha.png", "lossy.webp", "transparent.gif"].map((name) => [
      `${name} without its end`,
      file(name).subarray(0, -60),
      "damaged or cut short",
    ]),
  ])("refuses %s", async (_, bytes, message) => {
    await expect(reader.tilesOf(bytes, LLAVA)).rejects.toMatchObject({
      kind: "invalid",
      message: expect.stringContaining(message),
    });
  });

  it("stops when its caller leaves, and serves the next", async () => {
    const caller = new AbortController();
    const tiles = reader.tilesOf(file("plain.jpg"), SMOLVLM, caller.signal);
    setImmediate(() => caller.abort(new Error("left")));
    await expect(tiles).rejects.toThrow("left");
    expect(await reader.gridOf(file("plain.jpg"), SMOLVLM)).toEqual({ rows: 3, columns: 4 });
  });
});

it("keeps the features that were used last, within one limit for all models", () => {
  const cache = new FeatureCache(25_000);
  const encoded = { grid: { rows: 0, columns: 0 }, features: [new Float32Array(2500)] };
  const held = () => ["a x", "b x", "b y"].filter((name) => cache.get(...name.split(" ")));
  cache.set("a", "x", encoded);
  cache.set("b", "x", encoded);
  cache.get("a", "x");
  cache.set("b", "y", encoded);
  expect(held()).toEqual(["a x", "b y"]);
  cache.forget("b");
  expect([held(), cache.bytesOf("b")]).toEqual([["a x"], 0]);
});
