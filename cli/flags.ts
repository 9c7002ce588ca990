// Building blocks for flags: `flag` gives one its RINGLET_* variable, and the rest parse values.

import { type CommandUnknownOpts, InvalidArgumentError, Option } from "@commander-js/extra-typings";
import { MAX_REPLICAS } from "../gateway/cluster/allocate.js";
import { MAX_TOKENS, modelName } from "../gateway/models/settings.js";
import { type Device, parseDevice, parseDevices } from "../shared/devices.js";
import { invalid, messageOf } from "../shared/errors.js";
import type { LayerRange } from "../shared/model/layers.js";
import { type Address, formatAddress, parseAddress, splitAddress } from "../shared/wire/address.js";

export function flag<Usage extends string>(usage: Usage, description: string): Option<Usage> {
  const name = /--([\w-]+)/.exec(usage)?.[1] ?? "";
  return new Option(usage, description).env(`RINGLET_${name.toUpperCase().replaceAll("-", "_")}`);
}

export function integer(min: number, max: number): (text: string) => number {
  return (text) => {
    const value = /^\s*\d+\s*$/.test(text) ? Number(text) : Number.NaN;
    if (value >= min && value <= max) return value;
    throw new InvalidArgumentError(`Expected a whole number from ${min} to ${max}.`);
  };
}

export const port = integer(0, 65535);

export function tokenCount(min: number): (text: string) => number {
  return integer(min, MAX_TOKENS);
}

export function replicaCount(text: string): number | "auto" {
  if (text === "auto") return text;
  if (/^\d+$/.test(text) && Number(text) >= 1 && Number(text) <= MAX_REPLICAS) return Number(text);
  throw new InvalidArgumentError(`Expected a whole number from 1 to ${MAX_REPLICAS}, or auto.`);
}

export function decimal(min: number, max: number): (text: string) => number {
  return (text) => {
    if (/^\d*\.?\d+$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text);
    throw new InvalidArgumentError(`Expected a number from ${min} to ${max}.`);
  };
}

export function seconds(text: string): number {
  if (/^\d+(\.\d+)?$/.test(text) && Number(text) <= 86_400) return Number(text);
  throw new InvalidArgumentError("Expected a number of seconds, up to 86400.");
}

/** Units are powers of 1024, however they are spelled. */
export function size(text: string): number {
  const [, amount, unit] = /^\s*(\d+(?:\.\d+)?)\s*([KMGT]?)(?:i?B?)\s*$/i.exec(text) ?? [];
  const bytes = Math.floor(Number(amount) * 1024 ** (unit ? 1 + "KMGT".indexOf(unit.toUpperCase()) : 0));
  if (bytes >= 2 ** 20 && bytes < 2 ** 53) return bytes;
  throw new InvalidArgumentError("Expected a size such as 512M or 8G.");
}

export function layerRange(text: string): LayerRange {
  const [, first, last = first] = /^(\d{1,4})(?:-(\d{1,4}))?$/.exec(text.trim()) ?? [];
  if (Number(first) <= Number(last)) return { start: Number(first), end: Number(last) + 1 };
  throw new InvalidArgumentError("Expected the first and the last layer, such as 0-11.");
}

function explaining<T>(parse: (text: string) => T): (text: string) => T {
  return (text) => {
    try {
      return parse(text);
    } catch (error) {
      throw new InvalidArgumentError(`${messageOf(error)}.`);
    }
  };
}

export function address(defaultPort: number): (text: string) => Address {
  return explaining((text) => parseAddress(text, defaultPort));
}

/** A port may come with it, which `movePorts` hands to the port's own flag. */
export const host = explaining((text) => {
  const { host, port } = splitAddress(text);
  return port === undefined ? host : formatAddress({ host, port });
});

const HOST_AND_PORT_FLAGS = [
  { hostKey: "host", portKey: "port", names: "--host and --port" },
  { hostKey: "ringHost", portKey: "ringPort", names: "--ring-host and --ring-port" },
];

/** Reads `--host HOST:PORT` as `--host HOST --port PORT`. */
export function movePorts(command: CommandUnknownOpts): void {
  for (const { hostKey, portKey, names } of HOST_AND_PORT_FLAGS) {
    const given = command.getOptionValue(hostKey);
    if (typeof given !== "string") continue;
    const { host, port } = splitAddress(given);
    if (port === undefined) continue;
    const [hostSource, portSource] = [hostKey, portKey].map((key) => command.getOptionValueSource(key));
    command.setOptionValue(hostKey, host);
    const ownPort = command.getOptionValue(portKey);
    if (portSource === hostSource && ownPort !== port) throw invalid(`${names} give two ports, ${port} and ${ownPort}`);
    // A flag wins over a variable.
    if (portSource !== "cli") command.setOptionValue(portKey, port);
  }
}

export const device = explaining<Device | "auto">((text) => (text === "auto" ? text : parseDevice(text)));
export const devices = explaining(parseDevices);

export function text(value: string): string {
  if (value.trim() !== "") return value;
  throw new InvalidArgumentError("It must not be empty.");
}

export interface NamedAdapter {
  readonly name: string;
  readonly reference: string;
}

export function namedAdapter(value: string): NamedAdapter {
  const [, name, reference] = /^([^=]+)=(.+)$/.exec(value) ?? [];
  if (modelName.safeParse(name).success) return { name, reference };
  throw new InvalidArgumentError("Expected a name and a folder or an id, such as pirate=./pirate-lora.");
}

export function appendAdapter(value: string, earlier: NamedAdapter[]): NamedAdapter[] {
  return [...earlier, namedAdapter(value)];
}

const ESCAPES: Record<string, string> = { n: "\n", r: "\r", t: "\t", "\\": "\\" };

/** A shell passes '\n' on as two characters. */
export function appendUnescaped(value: string, earlier: string[]): string[] {
  return [...earlier, value.replace(/\\([nrt\\])/g, (_, letter: string) => ESCAPES[letter])];
}

/** As a browser sends it: no path, and no default port. Other schemes, such as an extension's, stay as they are. */
function originOf(text: string): string {
  const url = text.includes("://") || ["*", "null"].includes(text) ? text : `http://${text}`;
  return /^https?:/i.test(url) && URL.canParse(url) ? new URL(url).origin : text.replace(/\/$/, "");
}

export function appendOrigins(value: string, earlier: string[]): string[] {
  return [...earlier, ...value.split(",").map((origin) => originOf(origin.trim()))];
}

/** As a URL has it, in lower case and in ASCII, with its port if one is given. */
function urlHostOf(text: string): string {
  const url = `http://${text}`;
  if (/[/@*?#\\]/.test(text) || !URL.canParse(url))
    throw new InvalidArgumentError("Expected a host such as images.example.com or 10.0.0.5:9000.");
  const port = /:(\d+)$/.exec(text)?.[1];
  return new URL(url).hostname + (port ? `:${Number(port)}` : "");
}

export function appendHosts(value: string, earlier: string[]): string[] {
  return [...earlier, ...value.split(",").map((host) => urlHostOf(host.trim()))];
}
