// The shape of the ring: two half ellipses, joined by straight sides when there is more than one row of nodes.
const POINTS_PER_PART = 96;

export interface Point {
  readonly x: number;
  readonly y: number;
}

export interface Size {
  readonly width: number;
  readonly height: number;
}

export type Box = Point & Size;

export interface Loop {
  readonly centre: Point;
  /** From each card to the next, and from the last to the first. */
  readonly legs: readonly (readonly Point[])[];
}

function centreOf({ x, y, width, height }: Box): Point {
  return { x: x + width / 2, y: y + height / 2 };
}

function sample(at: (share: number) => Point): Point[] {
  return Array.from({ length: POINTS_PER_PART + 1 }, (_, index) => at(index / POINTS_PER_PART));
}

/** The first card is at the top. The rest go clockwise, with an odd one at the bottom. */
export function loopThrough(cards: readonly Box[], frame: Size): Loop {
  const [top, ...nodes] = cards.map(centreOf);
  const rows = Math.floor(nodes.length / 2);
  const odd = nodes.length % 2 === 1;
  const bottomY = odd ? nodes[rows].y : frame.height - 2;
  const middleY = (top.y + bottomY) / 2;
  const sideYs = rows > 0 ? nodes.slice(0, rows).map(({ y }) => y) : [middleY];
  const radiusX = rows > 0 ? nodes[0].x - top.x : Math.min(0.38 * frame.width, 1.3 * (middleY - top.y));
  const [firstY, lastY] = [sideYs[0], sideYs[sideYs.length - 1]];

  const quarter = (sideY: number, endY: number): Point[] =>
    sample((share) => ({
      x: top.x + radiusX * Math.sin((share * Math.PI) / 2),
      y: sideY + (endY - sideY) * Math.cos((share * Math.PI) / 2),
    }));
  const straights = sideYs
    .slice(1)
    .map((y, row) => sample((share) => ({ x: top.x + radiusX, y: sideYs[row] + share * (y - sideYs[row]) })));
  const [upper, lower] = [quarter(firstY, top.y), quarter(lastY, bottomY).reverse()];
  const right = rows > 0 ? [upper, ...straights, lower] : [[...upper, ...lower]];
  const left = right.map((leg) => leg.map(({ x, y }) => ({ x: 2 * top.x - x, y })).reverse()).reverse();

  const legs = odd ? [...right, ...left] : [...right.slice(0, -1), [...right[rows], ...left[0]], ...left.slice(1)];
  const centreY = nodes.length === 1 ? (cards[0].y + cards[0].height + cards[1].y) / 2 : (firstY + lastY) / 2;
  return { legs, centre: { x: top.x, y: centreY } };
}
