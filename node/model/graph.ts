// A small builder for ONNX graphs: operators take values and return values.
import { bytesOf } from "../../shared/floats.js";
import * as onnx from "../../shared/generated/onnx.js";

export const ELEMENT_TYPES = {
  float32: 1,
  uint8: 2,
  int8: 3,
  uint16: 4,
  int32: 6,
  int64: 7,
  bool: 9,
  float16: 10,
} as const;
export type ElementType = keyof typeof ELEMENT_TYPES;
const SCALAR_ARRAYS = {
  float32: Float32Array,
  uint8: Uint8Array,
  int8: Int8Array,
  uint16: Uint16Array,
  int32: Int32Array,
};

/** The name of a tensor in the graph. The empty name leaves out an optional input. */
export type Value = string;
export const ABSENT: Value = "";

/** A number is an integer attribute. */
export type Attributes = Record<string, number | { float: number } | string | readonly number[] | onnx.Graph>;

/** A tensor whose bytes stay in a file, which ONNX Runtime maps. */
export interface ExternalTensor {
  readonly file: string;
  readonly offset: number;
  readonly bytes: number;
  readonly type: ElementType;
  readonly dims: readonly number[];
}

/** From the gradient of a value to those of the inputs that it was computed from. */
export type Backward = (gradient: Value) => Value[];

/** Drops the operators that no output needs, which ONNX Runtime would run. Returns every value that is still read. */
function prune(graph: onnx.Graph): Set<Value> {
  const needed = new Set(graph.output.map(({ name }) => name));
  const kept: onnx.Node[] = [];
  for (const node of graph.node.toReversed()) {
    if (!node.output.some((name) => name !== ABSENT && needed.has(name))) continue;
    kept.push(node);
    for (const name of [...node.input, ...node.attribute.flatMap(({ g }) => (g ? [...prune(g)] : []))])
      needed.add(name);
  }
  graph.node = kept.reverse();
  graph.initializer = graph.initializer.filter(({ name }) => needed.has(name));
  return needed;
}

function attribute(name: string, value: Attributes[string]): onnx.Attribute {
  if (typeof value === "number") return { name, type: 2, i: value, ints: [] };
  if (typeof value === "string") return { name, type: 3, s: value, ints: [] };
  if ("node" in value) return { name, type: 5, g: value, ints: [] };
  return "float" in value ? { name, type: 1, f: value.float, ints: [] } : { name, type: 7, ints: [...value] };
}

function valueInfo(name: string, type: ElementType, dims?: readonly (number | string)[]): onnx.ValueInfo {
  const dim = dims?.map((size) => (typeof size === "number" ? { dimValue: size } : { dimParam: size }));
  return { name, type: { tensorType: { elemType: ELEMENT_TYPES[type], shape: dim && { dim } } } };
}

export class Graph {
  /** The values that `withGradient` made. */
  readonly ownGradients = new Map<Value, { readonly inputs: readonly Value[]; readonly backward: Backward }>();
  private readonly graph = onnx.Graph.create({ name: "ringlet" });
  /** Where operators are being added: the graph, or a branch or a loop in it. */
  private current = this.graph;
  private operators = 0;
  private readonly declared = new Set<string>();

  /** The GPU graphs are checked against the kernels that CUDA has for the default version. */
  constructor(private readonly opset = 21) {}

  /** The operators so far, of the graph or of the loop that is being built. */
  get nodes(): readonly onnx.Node[] {
    return this.current.node;
  }

  /** Asking again for the same name gives the same input. */
  input(name: string, type: ElementType, dims: readonly (number | string)[]): Value {
    if (!this.declared.has(name)) this.graph.input.push(valueInfo(name, type, dims));
    this.declared.add(name);
    return name;
  }

  output(name: string, type: ElementType, value: Value): void {
    this.graph.node.push(onnx.Node.create({ name, opType: "Identity", input: [value], output: [name] }));
    this.graph.output.push(valueInfo(name, type));
  }

  /** Adds it to the branch that is being built, since ONNX Runtime does not prepack a matrix from an outer graph. */
  external(name: string, { file, offset, bytes, type, dims }: ExternalTensor): Value {
    const place = { location: file, offset, length: bytes };
    const externalData = Object.entries(place).map(([key, value]) => ({ key, value: String(value) }));
    const fields = { name, dims: [...dims], dataType: ELEMENT_TYPES[type], dataLocation: 1, externalData };
    return this.initializer(fields, this.current);
  }

  constant(name: string, type: ElementType, dims: readonly number[], data: ArrayBufferView): Value {
    const fields = { name, dims: [...dims], dataType: ELEMENT_TYPES[type], rawData: bytesOf(data) };
    return this.initializer(onnx.Initializer.create(fields));
  }

  ints(...values: number[]): Value {
    return this.constant(`ints(${values})`, "int64", [values.length], BigInt64Array.from(values, BigInt));
  }

  /** An int64 with no axes, as loops count in. */
  count(value: number): Value {
    return this.constant(`count(${value})`, "int64", [], BigInt64Array.of(BigInt(value)));
  }

  float(value: number): Value {
    return this.constant(`float(${value})`, "float32", [1], Float32Array.of(value));
  }

  filled(length: number, value: number): Value {
    return this.constant(`filled(${length},${value})`, "float32", [length], new Float32Array(length).fill(value));
  }

  scalar(type: keyof typeof SCALAR_ARRAYS, value: number): Value {
    return this.constant(`${type}(${value})`, type, [], SCALAR_ARRAYS[type].of(value));
  }

  /** `ms.` before the type selects the com.microsoft domain. */
  op(type: string, inputs: readonly Value[], attributes: Attributes = {}): Value {
    return this.ops(type, inputs, [true], attributes)[0];
  }

  /** An operator with several outputs; `wanted` says which of them to produce. */
  ops(type: string, inputs: readonly Value[], wanted: readonly boolean[], attributes: Attributes = {}): Value[] {
    const opType = type.replace(/^ms\./, "");
    const name = `${opType}_${this.operators++}`;
    const output = wanted.map((isWanted, index) => (isWanted ? `${name}:${index}` : ABSENT));
    this.current.node.push({
      name,
      opType,
      domain: opType === type ? "" : "com.microsoft",
      input: [...inputs],
      output,
      attribute: Object.entries(attributes).map(([key, value]) => attribute(key, value)),
    });
    return output;
  }

  /** Computes only one of two values, by a condition that is known when the graph runs. */
  choose(condition: Value, whenTrue: () => Value, whenFalse: () => Value, type: ElementType = "float32"): Value {
    return this.chooseAll(
      condition,
      () => [whenTrue()],
      () => [whenFalse()],
      [type],
    )[0];
  }

  /** Builds `branchFor` each number from `first` up to `end`, in order, and runs the one that `number` is. */
  select(
    number: Value,
    first: number,
    end: number,
    types: readonly ElementType[],
    branchFor: (number: number) => Value[],
  ): Value[] {
    if (end - first === 1) return branchFor(first);
    const middle = Math.floor((first + end) / 2);
    return this.chooseAll(
      this.op("Less", [number, this.ints(middle)]),
      () => this.select(number, first, middle, types, branchFor),
      () => this.select(number, middle, end, types, branchFor),
      types,
    );
  }

  /** Computes a float32 value `count` times, a number that is known when the graph runs, and stacks their rows. */
  repeat(count: Value, build: (index: Value) => Value): Value {
    const [index, goOn, earlier] = ["index", "go_on", "earlier"].map((name) => `${name}_${this.operators++}`);
    const sequence = (name: Value): onnx.ValueInfo => onnx.ValueInfo.create({ name });
    const inputs = [valueInfo(index, "int64", []), valueInfo(goOn, "bool", []), sequence(earlier)];
    const body = this.subgraph(inputs, () => [
      valueInfo(this.op("Identity", [goOn]), "bool", []),
      sequence(this.op("SequenceInsert", [earlier, build(index)])),
    ]);
    const all = this.op("Loop", [count, ABSENT, this.op("SequenceEmpty", [])], { body });
    return this.op("ConcatFromSequence", [all], { axis: 0 });
  }

  /** Computes a float32 value in a graph of its own, so that all its temporaries are made late and freed at once. */
  apart(build: () => Value): Value {
    return this.repeat(this.count(1), build);
  }

  /** Makes `y` one operator of `inputs` for gradients.ts, which then does not look at how it was computed. */
  withGradient(y: Value, inputs: readonly Value[], backward: Backward): Value {
    this.ownGradients.set(y, { inputs, backward });
    return y;
  }

  /** Drops the operators and inputs that no output needs. */
  prune(): void {
    const needed = prune(this.graph);
    this.graph.input = this.graph.input.filter(({ name }) => needed.has(name));
  }

  /** A graph of its own with these outputs, and only the operators, weights and inputs that they need. */
  extract(outputs: readonly { name: string; type: ElementType; value: Value }[]): Graph {
    const part = new Graph(this.opset);
    Object.assign(part.graph, this.graph, { node: [...this.graph.node], output: [] });
    for (const { name, type, value } of outputs) part.output(name, type, value);
    part.prune();
    return part;
  }

  /** States a shape that ONNX Runtime cannot work out. Axes of one name must have one size. */
  declare(x: Value, type: ElementType, dims: readonly (number | string)[]): Value {
    this.current.valueInfo.push(valueInfo(x, type, dims));
    return x;
  }

  add(a: Value, b: Value): Value {
    return this.op("Add", [a, b]);
  }

  mul(a: Value, b: Value): Value {
    return this.op("Mul", [a, b]);
  }

  cast(x: Value, type: ElementType): Value {
    return this.op("Cast", [x], { to: ELEMENT_TYPES[type] });
  }

  reshape(x: Value, ...dims: number[]): Value {
    return this.op("Reshape", [x, this.ints(...dims)]);
  }

  /** Along the last axis. */
  split(x: Value, ...sizes: number[]): Value[] {
    const wanted = sizes.map(() => true);
    return this.ops("Split", [x, this.ints(...sizes)], wanted, { axis: -1 });
  }

  /** Along the last axis. */
  concat(...parts: Value[]): Value {
    return parts.length === 1 ? parts[0] : this.op("Concat", parts, { axis: -1 });
  }

  transpose(x: Value, ...perm: number[]): Value {
    return this.op("Transpose", [x], { perm });
  }

  /** Over the last axis, which stays with a size of 1. */
  sum(x: Value): Value {
    return this.op("ReduceSum", [x, this.ints(-1)]);
  }

  /** The `count` largest values on the last axis, and their indices. */
  top(x: Value, count: number): Value[] {
    return this.ops("TopK", [x, this.ints(count)], [true, true]);
  }

  encode(): Uint8Array {
    const opsetImport = [
      { domain: "", version: this.opset },
      { domain: "com.microsoft", version: 1 },
    ];
    return onnx.Model.encode({ irVersion: 10, opsetImport, graph: this.graph }).finish();
  }

  private chooseAll(
    condition: Value,
    whenTrue: () => Value[],
    whenFalse: () => Value[],
    types: readonly ElementType[],
  ): Value[] {
    const branch = (build: () => Value[]): onnx.Graph =>
      this.subgraph([], () => build().map((value, index) => valueInfo(value, types[index])));
    const branches = { then_branch: branch(whenTrue), else_branch: branch(whenFalse) };
    return this.ops(
      "If",
      [condition],
      types.map(() => true),
      branches,
    );
  }

  private subgraph(input: onnx.ValueInfo[], build: () => onnx.ValueInfo[]): onnx.Graph {
    const outer = this.current;
    const inner = onnx.Graph.create({ name: `graph_${this.operators++}`, input });
    this.current = inner;
    inner.output = build();
    this.current = outer;
    return inner;
  }

  private initializer(initializer: onnx.Initializer, owner = this.graph): Value {
    if (!this.declared.has(initializer.name)) owner.initializer.push(initializer);
    this.declared.add(initializer.name);
    return initializer.name;
  }
}
