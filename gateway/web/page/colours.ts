// Gives each machine a colour, which it keeps in every ring while others come and go.
import type { NodeView } from "../../../shared/topology-view.js";

const COLOURS = 6;

export type Colours = ReadonlyMap<string, number>;

/** A newcomer gets the colour that is least used. */
export function coloursFor(nodes: readonly NodeView[], before: Colours): Colours {
  const colours = new Map([...before].filter(([id]) => nodes.some((node) => node.id === id)));
  for (const { id } of nodes.filter((node) => !colours.has(node.id))) {
    const taken = [...colours.values()];
    const uses = Array.from({ length: COLOURS }, (_, colour) => taken.filter((each) => each === colour).length);
    colours.set(id, uses.indexOf(Math.min(...uses)));
  }
  return colours;
}
