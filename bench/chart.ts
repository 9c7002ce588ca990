// Draws docs/performance.svg from the ratio tables in docs/performance.md, so that each figure is written once.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT } from "./processes.js";

const [LEFT, WIDTH, ROW] = [330, 760, 19];
const [LEAST, MOST] = [0.35, 3.3];
const ROW_PATTERN = /^\| ([^|]+) \|.*\| ([\d.]+)× \(([\d.]+)–([\d.]+)\) \| ([\d.]+)× \|/;

function x(ratio: number): string {
  return (LEFT + ((WIDTH - LEFT - 20) * Math.log(ratio / LEAST)) / Math.log(MOST / LEAST)).toFixed(1);
}

export function drawChart(): void {
  const marks: string[] = [];
  let y = 30;
  let heading = "";
  let hasTargets = false;
  for (const line of readFileSync(join(ROOT, "docs/performance.md"), "utf8").split("\n")) {
    if (line.startsWith("### ")) heading = line.slice(4);
    hasTargets = line.startsWith("|") && (hasTargets || line.includes("| Target"));
    const [, name, ...figures] = ROW_PATTERN.exec(line.replace(/ +/g, " ")) ?? [];
    if (!name || !hasTargets) continue;
    if (heading) {
      y += 1.5 * ROW;
      marks.push(`<text x="10" y="${y}" font-weight="bold">${heading}</text>`);
      heading = "";
    }
    y += ROW;
    const [ratio, low, high, target] = figures.map(Number);
    const colour = ratio >= target ? "#1a7f37" : "#cf222e";
    marks.push(
      `<text x="24" y="${y}">${name}</text>`,
      `<path d="M${x(low)} ${y - 4}H${x(high)}" stroke="${colour}" stroke-width="2"/>`,
      `<circle cx="${x(ratio)}" cy="${y - 4}" r="4" fill="${ratio >= target ? colour : "#fff"}" stroke="${colour}" stroke-width="2"/>`,
      `<path d="M${x(target)} ${y - 11}v14" stroke="#000"/>`,
    );
  }
  const grid = [0.5, 1, 2, 3].map(
    (ratio) =>
      `<path d="M${x(ratio)} 44V${y + 8}" stroke="${ratio === 1 ? "#888" : "#ddd"}"/><text x="${x(ratio)}" y="38" text-anchor="middle">${ratio}×</text>`,
  );
  const legend = "Speed ratio with its 95% interval. The tick is the target; a filled point meets it.";
  const svg = [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${y + 20}" font-family="sans-serif" font-size="12">`,
    `<title>${legend}</title><rect width="100%" height="100%" fill="#fff"/><text x="10" y="18">${legend}</text>`,
    ...grid,
    ...marks,
    "</svg>\n",
  ];
  writeFileSync(join(ROOT, "docs/performance.svg"), svg.join("\n"));
}
