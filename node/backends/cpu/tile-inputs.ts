// The operators that read one tile's part of the inputs which tile-feeds.ts makes.
import { sum } from "../../../shared/sum.js";
import { ABSENT, type Graph, type Value } from "../../model/graph.js";
import { HEADER } from "./tile-feeds.js";

/** Beyond any score, and a power of two, so that its multiples are exact. */
const FAR = 2 ** 80;

/** One tile. Lists of indices are [lanes, 1, some], and a row is one token's vector for one head. */
export interface TileValues {
  /** The first layer's blocks in the pool. */
  readonly blocks: Value;
  /** By query head, and then by token. */
  readonly queryRows: Value;
  /** The step's keys and values that a lane sees, which are not yet in the pool. */
  readonly freshRows: Value;
  /** [lanes]: where the first of those goes in the lane's context. */
  readonly freshSlot: Value;
  /** [lanes, 1, tokens, slots]: zero where the token sees the slot, and far below any score elsewhere. */
  readonly mask: Value;
}

/** The tiles of one group of layers. */
export class TileInputs {
  private readonly count: Value;
  private readonly headers: Value;
  private readonly indices: Value;
  private readonly first: TileValues;
  private readonly firstIsAll: Value;

  constructor(
    private readonly g: Graph,
    private readonly prefix: string,
    private readonly window: number | undefined,
    /** Whether a chunk may be mutual. */
    private readonly looksAhead: boolean,
  ) {
    const sizes = this.input("tile_sizes", "int64", "tiles");
    this.count = g.input(`${prefix}tile_count`, "int64", []);
    this.headers = g.input(`${prefix}tile_headers`, "int64", [`${prefix}tiles`, sum(HEADER)]);
    this.indices = g.op("SplitToSequence", [this.input("tile_indices", "int32", "indices"), sizes]);
    this.first = this.tileAt(g.scalar("int32", 0));
    this.firstIsAll = g.op("Equal", [this.count, g.ints(1)]);
  }

  /** `attend` gives a row for each of a tile's query rows. The result has them all, by token and then by head. */
  map(attend: (tile: TileValues) => Value): Value {
    const { g } = this;
    // A short decode is one tile. Reading it once for all the layers saves half of attention's operators.
    const rows = g.choose(
      this.firstIsAll,
      () => attend(this.first),
      () => g.repeat(this.count, (index) => attend(this.tileAt(index))),
    );
    return g.op("Gather", [rows, this.input("tile_order", "int32", "query_rows")]);
  }

  private tileAt(index: Value): TileValues {
    const { g } = this;
    const [shape, lengths, slots] = g.split(g.op("Gather", [this.headers, index]), ...HEADER);
    const lists = g.op("Reshape", [g.op("SequenceAt", [this.indices, index]), shape]);
    const wanted = Array.from({ length: HEADER[1] }, () => true);
    const [blocks, queryRows, freshRows, freshSlot, tokenSlots, lastSlot] = g.ops("Split", [lists, lengths], wanted, {
      axis: -1,
    });
    const mask = this.maskOf(tokenSlots, lastSlot, slots);
    return { blocks, queryRows, freshRows, freshSlot: g.cast(g.reshape(freshSlot, -1), "int64"), mask };
  }

  /**
   * A slot's age is how far it lies before the token. It is masked if that is negative, or is the window or more. In a
   * mutual chunk, later slots up to `lastSlot` are seen too.
   */
  private maskOf(tokenSlots: Value, lastSlot: Value, slotCount: Value): Value {
    const { g, window } = this;
    const far = (slots: Value): Value => g.op("DequantizeLinear", [slots, g.scalar("float32", FAR)]);
    const slots = g.op("Range", [g.scalar("int32", 0), g.reshape(g.cast(slotCount, "int32")), g.scalar("int32", 1)]);
    const ageFrom = (own: Value): Value =>
      g.op("Sub", [g.add(far(g.reshape(own, 0, 1, -1, 1)), g.float(FAR / 2)), far(slots)]);
    const age = ageFrom(tokenSlots);
    const reached = this.looksAhead ? g.op("Max", [age, ageFrom(lastSlot)]) : age;
    const seen = window ? g.op("Min", [reached, g.op("Sub", [g.float(window * FAR), age])]) : reached;
    return g.op("Clip", [seen, ABSENT, g.scalar("float32", 0)]);
  }

  private input(name: string, type: "int32" | "int64", axis: string): Value {
    return this.g.input(this.prefix + name, type, [this.prefix + axis]);
  }
}
