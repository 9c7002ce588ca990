import { homedir, userInfo } from "node:os";
import { dirname, join } from "node:path";
import { invalid } from "../../shared/errors.js";
import { quote } from "../../shared/format.js";
import {
  MARK,
  RESTART_DELAY_SECONDS,
  type Service,
  type ServiceId,
  type ServiceManager,
  type Step,
} from "./service.js";

type Value = string | number | boolean | Value[] | { readonly [key: string]: Value };

/** An XML parser would read a bare carriage return as a line feed. */
const ENTITIES: Readonly<Record<string, string>> = { "&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;" };

function xmlText(text: string): string {
  if (/[^\t\n\r\u0020-\ufffd\u{10000}-\u{10ffff}]/u.test(text))
    throw invalid(`a launchd plist cannot hold ${quote(text)}, which has a character that XML forbids`);
  return text.replace(/[&<>\r]/g, (character) => ENTITIES[character]);
}

function element(tag: string, children: readonly string[]): string[] {
  return [`<${tag}>`, ...children.map((line) => `  ${line}`), `</${tag}>`];
}

function plistLines(value: Value): string[] {
  if (typeof value === "string") return [`<string>${xmlText(value)}</string>`];
  if (typeof value === "number") return [`<integer>${value}</integer>`];
  if (typeof value === "boolean") return [`<${value}/>`];
  if (Array.isArray(value)) return element("array", value.flatMap(plistLines));
  const entries = Object.entries(value).flatMap(([key, inner]) => [`<key>${xmlText(key)}</key>`, ...plistLines(inner)]);
  return element("dict", entries);
}

const logPath = ({ name }: ServiceId): string => join(homedir(), "Library", "Logs", "ringlet", `${name}.log`);
const domainOf = ({ scope }: ServiceId): string => (scope === "system" ? "system" : `gui/${userInfo().uid}`);

function unitPath({ name, scope }: ServiceId): string {
  const folder = scope === "system" ? "/Library/LaunchDaemons" : join(homedir(), "Library", "LaunchAgents");
  return join(folder, `${name}.plist`);
}

/** launchd cannot wait for the network. A start that needs it fails, and is tried again. */
function render(service: Service): string {
  const job = {
    Label: service.name,
    ...(service.scope === "system" && { UserName: userInfo().username }),
    ProgramArguments: [...service.argv],
    EnvironmentVariables: service.environment,
    RunAtLoad: true,
    KeepAlive: { SuccessfulExit: false },
    ThrottleInterval: RESTART_DELAY_SECONDS,
    ExitTimeOut: service.stopTimeoutSeconds,
    // Any other type has its CPU and disk use throttled.
    ProcessType: "Interactive",
    StandardOutPath: logPath(service),
    StandardErrorPath: logPath(service),
  };
  const lines = [
    '<?xml version="1.0" encoding="UTF-8"?>',
    '<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">',
    `<!-- ${MARK} -->`,
    '<plist version="1.0">',
    ...plistLines(job),
    "</plist>",
  ];
  return `${lines.join("\n")}\n`;
}

function launchctl({ scope }: ServiceId, ...args: string[]): Step {
  return { argv: ["launchctl", ...args], needsRoot: scope === "system" };
}

/** It fails when the job is not loaded. */
const bootOut = (id: ServiceId): Step => ({ ...launchctl(id, "bootout", `${domainOf(id)}/${id.name}`), mayFail: true });

export const launchd: ServiceManager = {
  // A user's agent starts only when they log in.
  defaultScope: () => "system",
  unitPath,
  render,
  startSteps: (id) => [
    { argv: ["mkdir", "-p", dirname(logPath(id))], needsRoot: false },
    bootOut(id),
    launchctl(id, "enable", `${domainOf(id)}/${id.name}`),
    launchctl(id, "bootstrap", domainOf(id), unitPath(id)),
  ],
  stopSteps: (id) => [bootOut(id)],
  describe: (id) => [
    `It runs as ${userInfo().username}, and starts at ${id.scope === "system" ? "boot" : "login"} and after a failure.`,
    `Its log: ${logPath(id)}`,
  ],
};
