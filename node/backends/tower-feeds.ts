// Where each patch lies, for a tower that reads pictures in their own shapes.
import { Tensor } from "onnxruntime-node";
import type { Size, Tower } from "../../shared/model/parts/tower.js";
import { rotationFeeds } from "./rotation.js";

/** The two of `side` places that the `index`th of `count` lies between, each with its share. The ends meet. */
function neighbours(index: number, count: number, side: number): [number, number][] {
  const place = count === 1 ? 0 : (index * (side - 1)) / (count - 1);
  const low = Math.floor(place);
  return [
    [low, 1 - (place - low)],
    [Math.min(low + 1, side - 1), place - low],
  ];
}

/** `grids` has each tile's patches, across and down. */
export function towerFeeds({ input, blocks }: Tower, grids: readonly Size[]): Record<string, Tensor> {
  const { positionsSide: side } = input;
  const { rope } = blocks[0].mixer;
  if (!side || !rope) return {};
  const patches = grids.flatMap(({ width, height }) =>
    Array.from({ length: width * height }, (_, patch) => {
      const [line, column] = [Math.floor(patch / width), patch % width];
      const corners = neighbours(line, height, side).flatMap(([y, ofLine]) =>
        neighbours(column, width, side).map(([x, ofColumn]) => ({ row: y * side + x, share: ofLine * ofColumn })),
      );
      return { place: [line, column], corners };
    }),
  );
  const feeds = rotationFeeds(
    rope,
    patches.flatMap(({ place }) => place),
    2,
  );
  for (const corner of [0, 1, 2, 3]) {
    const own = patches.map(({ corners }) => corners[corner]);
    feeds[`corner_${corner}`] = new Tensor(
      "int32",
      own.map(({ row }) => row),
    );
    feeds[`corner_share_${corner}`] = new Tensor(
      "float32",
      own.map(({ share }) => share),
      [own.length, 1],
    );
  }
  return feeds;
}
