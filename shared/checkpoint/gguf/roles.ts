// GGUF names a tensor by its role, and so does a spec. A role pairs the two, and notes what the converter changed.
import type { Norm } from "../../model/parts/norm.js";
import type { TensorLocation } from "../location.js";

export type Changes = Pick<TensorLocation, "flipped" | "interleaved" | "added" | "negatedExp" | "secondFrame">;

export interface Role {
  /** In the file. */
  readonly name: string;
  /** In the manifest, in the order in which the file's tensor holds them. None for one that the model does not use. */
  readonly tensors: readonly string[];
  /** Set when its first axis is this many experts or heads. The `tensors` of one of them share its rows equally. */
  readonly stack?: number;
  /** Set on a matrix, which is stored as a vector if it has one row. */
  readonly isMatrix?: boolean;
  readonly optional?: boolean;
  readonly changes?: Changes;
}

/** How an architecture's tensors differ from most. */
export interface Layout {
  /** Whether the converter interleaves the halves of each head of Q and K. */
  readonly interleavesHeads?: boolean;
  /** The role of the norm before the feed-forward. Default: `ffn_norm`. */
  readonly feedForwardNorm?: string;
}

/** Whether the file has a tensor. Some parts can be stored in more than one way. */
export type Has = (name: string) => boolean;

/** None if the spec has no such tensor. */
export function single(name: string, tensor: string | undefined, changes?: Changes): Role[] {
  return tensor ? [{ name, tensors: [tensor], changes }] : [];
}

function bias(role: string, module: string, changes?: Changes): Role {
  return { name: `${role}.bias`, tensors: [`${module}.bias`], optional: true, changes };
}

/** A module's matrix, and its bias if it has one. */
export function linear(role: string, module: string | undefined, changes: Changes = {}): Role[] {
  if (!module) return [];
  const matrix = { name: `${role}.weight`, tensors: [`${module}.weight`], isMatrix: true, changes };
  return [matrix, bias(role, module, { interleaved: changes.interleaved })];
}

/** The converter adds to the gains what the model would. */
export function norm(role: string, spec: Norm | undefined): Role[] {
  if (!spec) return [];
  return [...single(`${role}.weight`, `${spec.module}.weight`, { added: spec.gainOffset }), bias(role, spec.module)];
}

/** Matrices and gains that some files carry, and that are passed over. */
export function unused(...roles: string[]): Role[] {
  return roles.map((role) => ({ name: `${role}.weight`, tensors: [], optional: true }));
}

/** A block's roles, under its prefixes in the file and in the manifest. */
export function within(from: string, to: string, roles: readonly Role[]): Role[] {
  return roles.map((role) => ({ ...role, name: from + role.name, tensors: role.tensors.map((tensor) => to + tensor) }));
}
