import { formatBytes, oneLine } from "../shared/format.js";

const PROGRESS_LABEL = "Fetching and converting layers";
const BAR_WIDTH = 24;
const PLAIN_PROGRESS_STEPS = 4;
const PLAIN_STATUS_EVERY_MS = 10_000;

/** Lines for people. On a terminal, progress redraws one line; elsewhere it prints a few plain ones. */
export class Terminal {
  private progressShown = false;
  private lastStep = -1;
  private lastStatusMs = -Infinity;

  constructor(
    private readonly out: NodeJS.WriteStream = process.stdout,
    private readonly redraws = out.isTTY && process.env.TERM !== "dumb",
  ) {}

  say(...lines: string[]): void {
    this.clearProgress();
    this.out.write(lines.map((line) => `${/^ */.exec(line)?.[0]}${oneLine(line)}\n`).join(""));
  }

  /** The same as `say` here; a JSON log gives it another level. */
  warn(line: string): void {
    this.say(line);
  }

  progress(doneBytes: number, totalBytes: number): void {
    const share = totalBytes > 0 ? Math.min(1, doneBytes / totalBytes) : 1;
    const figures = `${Math.floor(100 * share)}% of ${formatBytes(totalBytes)}`;
    if (this.redraws && share < 1) {
      const bar = "█".repeat(Math.floor(share * BAR_WIDTH)).padEnd(BAR_WIDTH, "░");
      this.redraw(`${PROGRESS_LABEL} ${bar} ${figures}`);
      this.lastStep = -1;
      return;
    }
    const step = Math.floor(share * PLAIN_PROGRESS_STEPS);
    if (step !== this.lastStep) this.say(`${PROGRESS_LABEL}: ${figures}`);
    this.lastStep = step;
  }

  /** A line that the next one replaces. Where lines cannot be redrawn, one is printed now and then. */
  status(line: string): void {
    if (this.redraws) this.redraw(line);
    else if (performance.now() - this.lastStatusMs > PLAIN_STATUS_EVERY_MS) {
      this.lastStatusMs = performance.now();
      this.say(line);
    }
  }

  clearProgress(): void {
    if (this.progressShown) this.out.write("\r\x1b[K");
    this.progressShown = false;
  }

  private redraw(line: string): void {
    this.out.write(`\r\x1b[K${line.slice(0, (this.out.columns || 80) - 1)}`);
    this.progressShown = true;
  }
}

/** For a command whose standard output is its result. */
export function notice(line: string): void {
  new Terminal(process.stderr).say(line);
}

export function table(rows: readonly (readonly string[])[]): string[] {
  const widths = rows[0]?.map((_, column) => Math.max(...rows.map((row) => row[column].length))) ?? [];
  return rows.map((row) => `  ${row.map((cell, column) => cell.padEnd(widths[column])).join("  ")}`);
}
