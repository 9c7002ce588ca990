// Qwen3.5's pictures, from their files to the scores of a reply, on any device.
import { expect, onTestFinished } from "vitest";
import { decodeFloats } from "../../shared/floats.js";
import { firstPages } from "../../shared/page-ledger.js";
import { decode } from "../../shared/pictures/decode.js";
import { PictureText } from "../../shared/pictures/placeholders.js";
import { cutIntoTiles } from "../../shared/pictures/tiles.js";
import { mediaOf, ropePositionsOf } from "../../shared/wire/media.js";
import { maxDifference, open } from "./fixtures.js";
import { pictureFile, seeing, visionReference } from "./pictures.js";
import { loadShards } from "./shards.js";

/** The chat has two pictures of different shapes, and chunks end inside both. */
export async function checkOwnShapes(options, tolerance, folder = seeing("qwen3_5")) {
  const pageTokens = 32;
  const shards = await loadShards(folder, { ...options, cuts: [2], contextTokens: 512, pageTokens });
  onTestFinished(() => shards.close());
  // A GGUF file leaves the limits on a picture's area out.
  const { tower } = (await open(seeing("qwen3_5"))).spec;
  const { messages, ids, greedy, logprobs } = visionReference("qwen3_5").chats[1];
  const files = messages[0].content.flatMap((part) => part.image_url?.url ?? []);
  const tiled = await Promise.all(
    files.map(async (file) => cutIntoTiles(await decode(pictureFile(file)), tower.preparation)),
  );
  const passes = tiled.map(({ tiles: [pixels], grid: { size } }) => ({ typeIds: [], rows: [], pixels, size }));
  const encoded = await shards.step(passes.map((pass) => ({ position: 0, pages: [], tokens: [], pass })));
  const spans = new PictureText(tower.placeholders, tower, { bytesOf: () => [] })
    .tilesIn(
      ids,
      tiled.map(({ grid }) => grid),
    )
    .map((span, index) => ({ ...span, features: decodeFloats(encoded[index].values, "F32") }));

  const all = [...ids, ...greedy.slice(0, -1)];
  const cuts = [0, spans[0].start + 7, spans[1].start + 13, all.length];
  let result;
  for (const [index, end] of cuts.slice(1).entries()) {
    const position = cuts[index];
    const chunk = { position, tokens: all.slice(position, end), pages: firstPages(end, pageTokens) };
    const pictures = { media: mediaOf(spans, position, end), ropePositions: ropePositionsOf(spans, position, end) };
    [result] = await shards.step([{ ...chunk, ...pictures, targets: end === all.length ? greedy : [] }]);
  }
  expect(maxDifference(result.targetLogprobs, logprobs)).toBeLessThan(tolerance);
}
