// The plot of tokens a second, in a 100 × 100 box that CSS stretches, and the figures under it.
import type { RingView, TopologyView } from "../../../shared/topology-view.js";
import { byId, setText } from "./dom.js";
import { formatPercent, formatRate, UNKNOWN } from "./format.js";
import { type Span, WINDOW_MS } from "./rates.js";

const MIN_TOP_RATE = 10;
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

function roundUp(rate: number): number {
  const power = 10 ** Math.floor(Math.log10(rate));
  return power * ([1, 1.5, 2, 3, 4, 6, 8].find((step) => step * power >= rate) ?? 10);
}

/** Groups the measured spans into unbroken runs. */
function runsOf(spans: readonly Span[]): Span[][] {
  const runs: Span[][] = [];
  for (const span of spans.filter(({ rate }) => rate !== undefined)) {
    const run = runs.at(-1);
    if (run?.at(-1)?.toMs === span.fromMs) run.push(span);
    else runs.push([span]);
  }
  return runs;
}

export function showPlot(spans: readonly Span[], nowMs: number): void {
  const peak = Math.max(0, ...spans.map(({ rate = 0 }) => rate));
  const top = roundUp(Math.max(MIN_TOP_RATE, peak));
  const x = (ms: number): string => Math.max(0, 100 - (100 * (nowMs - ms)) / WINDOW_MS).toFixed(2);
  const y = ({ rate = 0 }: Span): string => (100 - (100 * rate) / top).toFixed(2);
  const draw = (id: string, parts: string[]): void => byId(id, SVGPathElement).setAttribute("d", parts.join(""));

  const runs = runsOf(spans).map((run) => ({
    startX: x(run[0].fromMs),
    line: `M${x(run[0].fromMs)} ${y(run[0])}${run.map((span) => `L${x(span.toMs)} ${y(span)}`).join("")}`,
  }));
  const lines = runs.map(({ line }) => line);
  const areas = runs.map(({ line, startX }) => `${line}V100H${startX}Z`);
  const outages = spans.flatMap(({ outage, fromMs, toMs }) =>
    outage ? `M${x(fromMs)} 0H${x(toMs)}V100H${x(fromMs)}Z` : [],
  );
  draw("plot-line", lines);
  draw("plot-area", areas);
  draw("plot-outages", outages);

  const latest = spans.at(-1)?.rate;
  setText(byId("rate", HTMLElement), latest === undefined ? UNKNOWN : formatRate(latest));
  setText(byId("plot-top", HTMLElement), COMPACT.format(top));
  const summary = `Tokens a second over the last minute, with a peak of ${formatRate(peak)}`;
  byId("plot", HTMLElement).setAttribute("aria-label", summary);
}

/** Over every model, as the plot is. */
export function showLoad({ rings, totals }: TopologyView): void {
  const total = (figure: keyof RingView["load"]): number =>
    rings.filter((ring) => !ring.drafts_for).reduce((sum, { load }) => sum + load[figure], 0);
  const pages = total("pages");
  setText(byId("running", HTMLElement), String(total("running")));
  setText(byId("waiting", HTMLElement), String(total("waiting")));
  setText(byId("kv", HTMLElement), pages > 0 ? formatPercent(total("used_pages") / pages) : UNKNOWN);
  setText(byId("generated", HTMLElement), COMPACT.format(totals.generated_tokens));
}
