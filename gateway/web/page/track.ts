// Draws the links of the ring, with their direction and delay, through cards that the browser has laid out.
import { byId, html, setChildren, setText, svgPath } from "./dom.js";
import { formatMs } from "./format.js";
import { type Box, loopThrough, type Point } from "./loop.js";

export interface Hop {
  readonly kind: "idle" | "flowing" | "down" | "broken";
  readonly delayMs: number | null;
}

const track = byId("track", SVGSVGElement);
const delays = byId("delays", HTMLElement);

class HopView {
  readonly line = svgPath("", "");
  private readonly arrow = html("span", "delay-arrow");
  private readonly text = html("span", "delay-text");
  readonly label = html("span", "delay", [this.arrow, this.text]);

  show({ kind, delayMs }: Hop, points: readonly Point[], cards: readonly Box[]): void {
    this.line.setAttribute("d", `M${points.map(({ x, y }) => `${x.toFixed(1)} ${y.toFixed(1)}`).join("L")}`);
    this.line.dataset.kind = this.label.dataset.kind = kind;

    const open = points.filter((point) => !cards.some((card) => covers(card, point)));
    const middle = Math.floor(open.length / 2);
    this.label.hidden = cards.length < 2 || open.length < 2 || (kind === "down" && delayMs === null);
    if (this.label.hidden) return;
    const [from, to] = [open[middle - 1], open[middle]];
    this.label.style.left = `${to.x}px`;
    this.label.style.top = `${to.y}px`;
    this.arrow.style.rotate = `${Math.atan2(to.y - from.y, to.x - from.x)}rad`;
    setText(this.text, kind === "broken" ? "broken" : delayMs === null ? "" : formatMs(delayMs));
  }
}

const views: HopView[] = [];

function covers({ x, y, width, height }: Box, point: Point): boolean {
  return point.x >= x && point.x <= x + width && point.y >= y && point.y <= y + height;
}

/** `stops` are the gateway and then the nodes; hop `i` leaves stop `i`. */
export function drawTrack(ring: HTMLElement, stops: readonly Element[], hops: readonly Hop[]): void {
  const frame = ring.getBoundingClientRect();
  if (frame.width === 0 || hops.length === 0) return;
  const cards = stops.map((stop): Box => {
    const { x, y, width, height } = stop.getBoundingClientRect();
    return { x: x - frame.x, y: y - frame.y, width, height };
  });
  const { legs, centre } = loopThrough(cards, frame);
  ring.style.setProperty("--centre-y", `${centre.y}px`);

  views.length = Math.min(views.length, hops.length);
  for (const [index, hop] of hops.entries()) {
    views[index] ??= new HopView();
    views[index].show(hop, legs[index], cards);
  }
  setChildren(
    track,
    views.map(({ line }) => line),
  );
  setChildren(
    delays,
    views.map(({ label }) => label),
  );
}
