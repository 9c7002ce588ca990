// What the rewrites of Ollama's headers share.
import type { Metadata } from "../header.js";
import type { Header } from "../model.js";

/** One of Ollama's files, as llama.cpp's converter would have written it. */
export interface Conversion {
  readonly model: Header;
  /** The tower in the same file, if it is read. */
  readonly projector?: Header;
  /** Set if the file has a tower that is not read. */
  readonly hasUnusedTower?: boolean;
}

export type Renames = ReadonlyArray<readonly [from: string | RegExp, to: string]>;

/** For pictures and sound, with their projections. */
const TOWER_TENSOR = /^(v|a|mm|model\.vision_tower)\./;

export function hasTower({ tensors }: Header): boolean {
  return [...tensors.keys()].some((name) => TOWER_TENSOR.test(name));
}

export function without(tensors: Header["tensors"], names: RegExp): Header["tensors"] {
  return new Map([...tensors].filter(([name]) => !names.test(name)));
}

export function withoutTowers(tensors: Header["tensors"]): Header["tensors"] {
  return without(tensors, TOWER_TENSOR);
}

export function renamed(tensors: Header["tensors"], renames: Renames): Header["tensors"] {
  const nameOf = (stated: string): string => renames.reduce((name, [from, to]) => name.replace(from, to), stated);
  return new Map([...tensors].map(([name, location]) => [nameOf(name), location]));
}

/** With the keys under `from` moved to `to`. */
export function withPrefix(metadata: Metadata, from: string, to: string): Metadata {
  const keyOf = (key: string): string => (key.startsWith(`${from}.`) ? to + key.slice(from.length) : key);
  return Object.fromEntries(Object.entries(metadata).map(([key, value]) => [keyOf(key), value]));
}
