// The backward pass of whatever maths has been built: one rule for each operator, applied from the last to the first.
// The rules assume that no input which needs a gradient was broadcast.
import type * as onnx from "../../shared/generated/onnx.js";
import type { Graph, Value } from "./graph.js";

/** One use of an operator. */
interface Use {
  readonly inputs: readonly Value[];
  readonly output: Value;
  /** The gradient of the first output, and of each. */
  readonly dy: Value;
  readonly dys: readonly Value[];
  number(attribute: string, otherwise: number): number;
  list(attribute: string): readonly number[];
}

/** Gives the gradient of each input that can vary. Those that go unused are pruned. */
type Rule = (g: Graph, use: Use) => (Value | undefined)[];

const shapeOf = (g: Graph, x: Value): Value => g.op("Shape", [x]);
const oneMinus = (g: Graph, x: Value): Value => g.op("Sub", [g.float(1), x]);
const meanOf = (g: Graph, x: Value): Value => g.op("ReduceMean", [x, g.ints(-1)]);

/** The slope of x × sigmoid(u), where `xSlope` is x × du/dx. */
function gatedSlope(g: Graph, u: Value, xSlope: Value): Value {
  const gate = g.op("Sigmoid", [u]);
  return g.mul(gate, g.add(g.mul(xSlope, oneMinus(g, gate)), g.float(1)));
}

const product: Rule = (g, { inputs: [a, b], dy, number }) => {
  const alpha = { float: number("alpha", 1) };
  const times = (left: Value, right: Value, transA: number, transB: number): Value =>
    g.op("ms.FusedMatMul", [left, right], { transA, transB, alpha });
  return number("transB", 0) ? [times(dy, b, 0, 0), times(dy, a, 1, 0)] : [times(dy, b, 0, 1), times(a, dy, 1, 0)];
};

/** Through the division of each row of `x` by its root mean square. */
function throughRms(g: Graph, x: Value, dy: Value, epsilon: number): Value {
  const meanSquare = g.add(meanOf(g, g.mul(x, x)), g.float(epsilon));
  const along = g.mul(x, g.op("Div", [meanOf(g, g.mul(dy, x)), meanSquare]));
  return g.op("Div", [g.op("Sub", [dy, along]), g.op("Sqrt", [meanSquare])]);
}

const RULES: Readonly<Record<string, Rule>> = {
  Add: (_g, { dy }) => [dy, dy],
  Sub: (g, { dy }) => [dy, g.op("Neg", [dy])],
  Mul: (g, { inputs: [a, b], dy }) => [g.mul(dy, b), g.mul(dy, a)],
  Div: (g, { inputs: [, divisor], dy }) => [g.op("Div", [dy, divisor])],
  MatMul: product,
  FusedMatMul: product,

  Reshape: (g, { inputs: [x], dy }) => [g.op("Reshape", [dy, shapeOf(g, x)])],
  Transpose: (g, { dy, list }) => [g.transpose(dy, ...list("perm").map((_, axis, perm) => perm.indexOf(axis)))],
  Pad: (g, { inputs: [, pads], dy }) => [g.op("Pad", [dy, g.op("Neg", [pads])])],
  Split: (g, { dys }) => [g.concat(...dys)],
  Concat(g, { inputs, dy }) {
    const widths = g.concat(...inputs.map((x) => g.op("Shape", [x], { start: -1 })));
    return g.ops(
      "Split",
      [dy, widths],
      inputs.map(() => true),
      { axis: -1 },
    );
  },
  /** Of a matrix's rows, or along the last axis. */
  Gather(g, { inputs: [x, indices], dy, number }) {
    const axis = number("axis", 0);
    const places = g.op("Expand", [axis === 0 ? g.reshape(indices, -1, 1) : indices, shapeOf(g, dy)]);
    return [
      g.op("ScatterElements", [g.op("ConstantOfShape", [shapeOf(g, x)]), places, dy], { axis, reduction: "add" }),
    ];
  },

  SimplifiedLayerNormalization: (g, { inputs: [x, gain], dy, number }) => [
    throughRms(g, x, g.mul(dy, gain), number("epsilon", 0)),
  ],
  LayerNormalization(g, { inputs: [x, gain], dy, number }) {
    const centred = (values: Value): Value => g.op("Sub", [values, meanOf(g, values)]);
    return [centred(throughRms(g, centred(x), g.mul(dy, gain), number("epsilon", 0)))];
  },
  Softmax: (g, { output, dy }) => [g.mul(output, g.op("Sub", [dy, g.sum(g.mul(dy, output))]))],

  Tanh: (g, { output, dy }) => [g.mul(dy, oneMinus(g, g.mul(output, output)))],
  Relu: (g, { output, dy }) => [g.mul(dy, g.op("Sign", [output]))],
  QuickGelu(g, { inputs: [x], dy, number }) {
    const u = number("alpha", 1) === 1 ? x : g.mul(x, g.float(number("alpha", 1)));
    return [g.mul(dy, gatedSlope(g, u, u))];
  },
  /** It is x × sigmoid(c·x·(1 + 0.044715x²)). */
  FastGelu(g, { inputs: [x], dy }) {
    const [linear, square] = [g.mul(x, g.float(2 * Math.sqrt(2 / Math.PI))), g.mul(x, x)];
    const cubic = (factor: number): Value => g.mul(linear, g.add(g.mul(square, g.float(factor)), g.float(1)));
    return [g.mul(dy, gatedSlope(g, cubic(0.044715), cubic(3 * 0.044715)))];
  },
  Gelu(g, { inputs: [x], dy }) {
    const below = g.mul(g.add(g.op("Erf", [g.mul(x, g.float(Math.SQRT1_2))]), g.float(1)), g.float(0.5));
    const density = g.mul(g.op("Exp", [g.mul(g.mul(x, x), g.float(-0.5))]), g.float(1 / Math.sqrt(2 * Math.PI)));
    return [g.mul(dy, g.add(below, g.mul(x, density)))];
  },
};

function backThrough(g: Graph, { opType, input, output, attribute }: onnx.Node, dys: Value[]): (Value | undefined)[] {
  const own = g.ownGradients.get(output[0]);
  if (own) return own.backward(dys[0]);
  const named = (name: string): onnx.Attribute | undefined => attribute.find((each) => each.name === name);
  const use: Use = {
    inputs: input,
    output: output[0],
    dy: dys[0],
    dys,
    number: (name, otherwise) => named(name)?.f ?? named(name)?.i ?? otherwise,
    list: (name) => named(name)?.ints ?? [],
  };
  return RULES[opType]?.(g, use) ?? [];
}

/** Given the gradient `dy` of the value `y`, adds to the graph those of the values in `wanted`. */
export function gradients(g: Graph, y: Value, dy: Value, wanted: readonly Value[]): Value[] {
  const nodes = [...g.nodes];
  const inputsOf = ({ input, output }: onnx.Node): readonly Value[] => g.ownGradients.get(output[0])?.inputs ?? input;
  const varying = new Set(wanted);
  for (const node of nodes) {
    if (inputsOf(node).some((x) => varying.has(x))) for (const output of node.output) varying.add(output);
  }

  const sums = new Map([[y, dy]]);
  const sumAt = (x: Value): Value => sums.get(x) ?? g.op("ConstantOfShape", [shapeOf(g, x)]);
  for (const node of nodes.reverse()) {
    if (!node.output.some((output) => sums.has(output))) continue;
    const dxs = backThrough(g, node, node.output.map(sumAt));
    for (const [index, x] of inputsOf(node).entries()) {
      if (!varying.has(x)) continue;
      const [dx, earlier] = [dxs[index], sums.get(x)];
      if (!dx) throw new Error(`${node.opType} has no gradient for its input ${index}`);
      sums.set(x, earlier ? g.add(earlier, dx) : dx);
    }
  }
  return wanted.map(sumAt);
}
