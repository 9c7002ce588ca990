// A server's log: lines for people, or one JSON object to a line.
import { Command } from "@commander-js/extra-typings";
import { type Logger, pino } from "pino";
import { z } from "zod";
import type { LocalNodeEvents } from "../local/nodes.js";
import { flag } from "./flags.js";
import type { ValuesOf } from "./options.js";
import { Terminal } from "./terminal.js";

export const logFlags = new Command()
  .optionsGroup("Log:")
  .addOption(
    flag("--log-format <format>", "json makes every line an object")
      .choices(["text", "json"] as const)
      .default("text" as const),
  )
  .addOption(
    flag("--log-level <level>", "debug adds GET requests; warn keeps only failed ones")
      .choices(["debug", "info", "warn", "error"] as const)
      .default("info" as const),
  );

const recordSchema = z.looseObject({ time: z.string(), level: z.string(), msg: z.string().default("") });

function asText(json: string): string {
  const { time, level, msg, ...fields } = recordSchema.parse(JSON.parse(json));
  const pairs = Object.entries(fields).map(
    ([name, value]) =>
      `${name}=${typeof value === "string" && /^[\w./:*-]+$/.test(value) ? value : JSON.stringify(value)}`,
  );
  return [time, level, msg, ...pairs].join(" ");
}

class JsonTerminal extends Terminal {
  constructor(private readonly logger: Logger) {
    super(process.stdout, false);
  }

  override say(...lines: string[]): void {
    for (const line of lines) if (line.trim()) this.logger.info(line.trim());
  }

  override warn(line: string): void {
    this.logger.warn(line);
  }
}

/** Prints the messages of node processes, each under its node's name. */
export function nodeLogTo(terminal: Terminal): LocalNodeEvents["onLog"] {
  return (name, message, trouble) => terminal[trouble ? "warn" : "say"](`${name}: ${message}`);
}

export function openLog({ logFormat, logLevel }: ValuesOf<[typeof logFlags]>): { terminal: Terminal; logger: Logger } {
  const options = {
    level: logLevel,
    base: undefined,
    timestamp: pino.stdTimeFunctions.isoTime,
    formatters: { level: (level: string) => ({ level }) },
  };
  if (logFormat === "json") {
    const logger = pino(options, process.stdout);
    return { logger, terminal: new JsonTerminal(logger) };
  }
  const terminal = new Terminal();
  return { terminal, logger: pino(options, { write: (line) => terminal.say(asText(line)) }) };
}
