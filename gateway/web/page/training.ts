// The loss of each training run, in a 100 × 100 box that CSS stretches.
import type { RunView } from "../../../shared/training/views.js";
import { byId, html, setChildren, setText, svgPath } from "./dom.js";
import { UNKNOWN } from "./format.js";

const STATES: Record<RunView["state"], string> = { training: "Training", paused: "Paused", finished: "Trained" };

class RunPlot {
  private readonly verb = html("span");
  private readonly name = html("bdi");
  private readonly loss = html("p", "rate live");
  private readonly top = html("span", "plot-top");
  private readonly end = html("span", "plot-end");
  private readonly line = svgPath("plot-line", "");
  private readonly plot = html("div", "plot live");
  readonly element = html("section", "panel run");

  constructor() {
    const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
    svg.setAttribute("viewBox", "0 0 100 100");
    svg.setAttribute("preserveAspectRatio", "none");
    svg.ariaHidden = "true";
    svg.append(svgPath("plot-grid", "M0 0H100M0 50H100M0 100H100"), this.line);
    this.plot.role = "img";
    this.plot.append(this.top, html("span", "plot-zero", ["0"]), svg, html("span", "plot-start", ["Loss"]), this.end);
    this.element.append(html("header", "", [html("h2", "", [this.verb, " ", this.name]), this.loss]), this.plot);
  }

  show({ name, state, step, steps, losses }: RunView): void {
    const top = Math.ceil(Math.max(1, ...losses.map(([, loss]) => loss)));
    const last = Math.max(1, step, steps ?? 0);
    const points = losses.map(
      ([at, loss]) => `${((100 * at) / last).toFixed(2)} ${(100 - (100 * loss) / top).toFixed(2)}`,
    );
    const latest = losses.at(-1)?.[1].toFixed(3) ?? UNKNOWN;
    const progress = steps ? `step ${step} of ${steps}` : `step ${step}`;
    // The first point is repeated, so that a lone one shows as a dot.
    this.line.setAttribute("d", points.length > 0 ? `M${points[0]}L${points.join("L")}` : "");
    this.plot.ariaLabel = `The loss is ${latest} at ${progress}`;
    setText(this.verb, STATES[state]);
    setText(this.name, name);
    setText(this.loss, latest);
    setText(this.top, String(top));
    setText(this.end, progress);
  }
}

const plots: RunPlot[] = [];

export function showTraining(runs: readonly RunView[]): void {
  const shown = runs.map((run, index) => {
    plots[index] ??= new RunPlot();
    plots[index].show(run);
    return plots[index].element;
  });
  setChildren(byId("training", HTMLElement), shown);
}
