// Lists a file's tensors under the manifest's names, by their roles.
import { invalid } from "../../errors.js";
import { quote } from "../../format.js";
import { encodingOf } from "../encodings/index.js";
import type { TensorLocation } from "../location.js";
import type { Header } from "./model.js";
import type { Role } from "./roles.js";

/** A trillion weights in experts come to 70,000, and their heads' expansions to 8,000. */
const MAX_ENTRIES = 2 ** 17;

export interface Listing {
  readonly entries: Record<string, TensorLocation>;
  /** The first of the file's tensors that has no role. */
  readonly stray?: string;
}

/** Where each of a role's tensors lies. */
function piecesOf({ name, tensors, stack, isMatrix }: Role, location: TensorLocation): TensorLocation[] {
  const { shape } = location;
  if (!stack)
    return tensors.map(() => ({ ...location, shape: isMatrix && shape.length === 1 ? [1, ...shape] : shape }));
  const [count, allRows, ...rest] = shape;
  const rows = (allRows * stack) / tensors.length;
  if (count !== stack || !Number.isInteger(rows)) {
    throw invalid(`tensor ${quote(name)} is [${shape}], but its header implies a stack of ${stack}`);
  }
  const [{ start, end }] = encodingOf(name, location).spans;
  const bytes = (end - start) / tensors.length;
  return tensors.map((_, index) => ({ ...location, shape: [rows, ...rest], offset: start + index * bytes }));
}

export function listTensors(roles: Iterable<Role>, tensors: Header["tensors"]): Listing {
  const entries: Listing["entries"] = {};
  const left = new Set(tensors.keys());
  let count = 0;
  for (const role of roles) {
    const location = tensors.get(role.name);
    if (!location && role.optional) continue;
    if (!location) throw invalid(`it has no tensor ${quote(role.name)}, which its header calls for`);
    left.delete(role.name);
    count += role.tensors.length;
    if (count > MAX_ENTRIES) throw invalid(`it has more than ${MAX_ENTRIES} tensors, counting each expert's`);
    for (const [index, piece] of piecesOf(role, location).entries()) {
      const shape = role.changes?.flipped ? piece.shape.toReversed() : piece.shape;
      const framed = role.changes?.secondFrame === undefined ? shape : shape.toSpliced(2, 0, 2);
      entries[role.tensors[index]] = { ...piece, ...role.changes, shape: framed };
    }
  }
  const [stray] = left;
  return { entries, stray };
}
