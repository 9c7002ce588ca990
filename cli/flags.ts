// Building blocks for flags: each is also a RINGLET_* variable, and each value is parsed once, here.

import { InvalidArgumentError, Option } from "@commander-js/extra-typings";
import { type Device, parseDevice } from "../shared/devices.js";
import { messageOf } from "../shared/errors.js";
import type { LayerRange } from "../shared/model/layers.js";
import { type Address, isHost, parseAddress } from "../shared/wire/address.js";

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

export function host(text: string): string {
  if (isHost(text)) return text;
  throw new InvalidArgumentError("Expected a host name or an IP address.");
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

export const device = explaining<Device | "auto">((text) => (text === "auto" ? text : parseDevice(text)));

export function text(value: string): string {
  if (value.trim() !== "") return value;
  throw new InvalidArgumentError("It must not be empty.");
}

const ESCAPES: Record<string, string> = { n: "\n", r: "\r", t: "\t", "\\": "\\" };

/** A shell passes '\n' on as two characters. */
export function appendUnescaped(value: string, earlier: string[]): string[] {
  return [...earlier, value.replace(/\\([nrt\\])/g, (_, letter: string) => ESCAPES[letter])];
}

export function appendOrigins(value: string, earlier: string[]): string[] {
  return [...earlier, ...value.split(",").map((origin) => origin.trim().replace(/\/$/, ""))];
}
