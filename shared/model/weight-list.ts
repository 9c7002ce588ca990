// What a weight is, and how a part of a model declares its own.
import { sum } from "../sum.js";
import { leads, measuredIn, type Portion } from "./portion.js";

export interface Weight extends Conversion {
  /** Ringlet's own, and unique within a unit. */
  readonly name: string;
  /** A vector stays float32, a matrix is quantised, and a table is looked up by row as the checkpoint stores it. */
  readonly kind: "vector" | "matrix" | "table";
  readonly rows: number;
  /** 1 for a vector. */
  readonly columns: number;
  /** Stacked by rows. */
  readonly sources: readonly Source[];
}

export interface Source {
  readonly tensor: string;
  readonly rows: number;
  /** Set when the tensor has other rows too: which these are. */
  readonly within?: Portion;
}

/** What is special about turning a weight's sources into the cache's bytes. */
export interface Conversion {
  /** Whether the sources are stored [columns, rows]. */
  readonly transposed?: boolean;
  /** Set when the sources have other columns too: which the weight's are. */
  readonly withinColumns?: Portion;
  /** Set when the sources have these values in this order, but under a shape of their own. */
  readonly anyShape?: boolean;
  /** Added to every value in the checkpoint. */
  readonly offset?: number;
  /**
   * A norm's gain, whose square root is moved from the norm into the columns of the matrix after it when that is
   * quantised. GPT-2's last gain spans 0.004 to 17, which would otherwise cost 6% in perplexity at 8 bits.
   */
  readonly balancedBy?: { readonly tensor: string; readonly offset?: number };
  /** Rows from here on keep 8 bits under int4, because their rounding costs the most. */
  readonly sensitiveFrom?: number;
  /** Set on a matrix that stays in floats under any quantisation. */
  readonly unquantised?: boolean;
  /** Set on a matrix that stays in floats under int8. */
  readonly delicate?: boolean;
  /** Set on a matrix that always multiplies many tokens at once. */
  readonly manyRows?: boolean;
  /** Set when the rows are those of every expert in turn. */
  readonly stack?: Stack;
}

export interface Stack {
  readonly experts: number;
  /** The experts that one token passes through. */
  readonly active: number;
  /** The columns of all the stacks that one operator takes together, and which therefore share a block size. */
  readonly widths: readonly number[];
  /** Whether the two halves of each expert's rows are kept row by row in alternation. */
  readonly interleaved: boolean;
  /** Whether each expert is a product of its own, which takes any format that a lone matrix does. */
  readonly singly: boolean;
}

/** x·matrixᵀ + bias. */
export interface Linear {
  readonly matrix: Weight;
  readonly bias?: Weight;
}

interface LinearShape {
  /** One for each entry of `rows`, or one that fuses them all. */
  readonly modules: readonly string[];
  readonly rows: readonly number[];
  readonly columns: number;
  readonly biased: boolean;
  /** In a slice, one of these says which of the whole matrix's rows or columns it has. */
  readonly rowsPortion?: Portion;
  readonly columnsPortion?: Portion;
}

/** A slice takes its portion of each part of a module that fuses several. */
function sourcesOf({ modules, rows, rowsPortion }: LinearShape, suffix: string): Source[] {
  const tensors = modules.map((module) => `${module}.${suffix}`);
  const isFused = modules.length === 1;
  if (!rowsPortion) return tensors.map((tensor, index) => ({ tensor, rows: isFused ? sum(rows) : rows[index] }));
  const parts = rows.map((own) => measuredIn(rowsPortion, own));
  const wholeRows = parts.map(({ of }) => of);
  return parts.map((part, index) => {
    if (!isFused) return { tensor: tensors[index], rows: rows[index], within: part };
    const start = sum(wholeRows.slice(0, index)) + part.start;
    return { tensor: tensors[0], rows: rows[index], within: { start, end: start + rows[index], of: sum(wholeRows) } };
  });
}

/** Collects one unit's weights. They lie in its cache file in the order in which they are declared. */
export class WeightList {
  /** `prefix` goes before every tensor's name, `transposed` applies to what `linear` declares, and `always` to all. */
  constructor(
    private readonly prefix: string,
    private readonly transposed: boolean,
    private readonly always?: Conversion,
    readonly weights: Weight[] = [],
  ) {}

  /** The same list, for tensors that the checkpoint keeps outside the unit's own module. */
  unprefixed(): WeightList {
    return new WeightList("", this.transposed, this.always, this.weights);
  }

  add(
    name: string,
    kind: Weight["kind"],
    sources: readonly Source[],
    columns: number,
    conversion?: Conversion,
  ): Weight {
    const weight: Weight = {
      name,
      kind,
      rows: sum(sources.map(({ rows }) => rows)),
      columns,
      sources: sources.map((source) => ({ ...source, tensor: this.prefix + source.tensor })),
      ...conversion,
      ...this.always,
    };
    this.weights.push(weight);
    return weight;
  }

  vector(name: string, tensor: string, rows: number, conversion?: Conversion): Weight {
    return this.add(name, "vector", [{ tensor, rows }], 1, conversion);
  }

  /** One module, with no bias. */
  plain(name: string, module: string, rows: number, columns: number, conversion?: Conversion): Linear {
    return this.linear(name, { modules: [module], rows: [rows], columns, biased: false }, conversion);
  }

  linear(name: string, shape: LinearShape, conversion?: Conversion): Linear {
    const { columns, biased, columnsPortion } = shape;
    const stored = {
      transposed: this.transposed,
      withinColumns: columnsPortion && measuredIn(columnsPortion, columns),
    };
    const hasBias = biased && leads(columnsPortion);
    return {
      matrix: this.add(name, "matrix", sourcesOf(shape, "weight"), columns, { ...stored, ...conversion }),
      bias: hasBias ? this.add(`${name}.bias`, "vector", sourcesOf(shape, "bias"), 1) : undefined,
    };
  }
}
