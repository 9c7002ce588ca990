import type { ModelSpec } from "../../shared/model/spec.js";
import type { Graph, Value } from "./graph.js";

/** What some models pass from layer to layer, and so from node to node, after each token's hidden states. */
export class Carried {
  readonly hidden: Value;
  private readonly parts: Map<string, Value>;

  constructor(
    private readonly g: Graph,
    { hidden, carried = {} }: Pick<ModelSpec, "hidden" | "carried">,
    stream: Value,
  ) {
    const names = Object.keys(carried);
    const [first, ...rest] = names.length > 0 ? g.split(stream, hidden, ...Object.values(carried)) : [stream];
    this.hidden = first;
    this.parts = new Map(names.map((name, index) => [name, rest[index]]));
  }

  get(name: string): Value {
    const part = this.parts.get(name);
    if (!part) throw new Error(`the model does not carry ${name}`);
    return part;
  }

  set(name: string, part: Value): void {
    this.parts.set(name, part);
  }

  /** What the next node takes. */
  after(hidden: Value): Value {
    return this.g.concat(hidden, ...this.parts.values());
  }
}
