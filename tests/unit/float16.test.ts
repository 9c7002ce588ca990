// Float16 tensors on a runtime that has Float16Array, as Node 24 and later do.
import { execFileSync } from "node:child_process";
import { expect, it } from "vitest";
import { ROOT } from "../support/fixtures.js";

const SCRIPT = `
  import util from "node:util";
  // An older Node gets a stand-in, so that the test means something on every version.
  globalThis.Float16Array ??= class extends Int16Array {};
  const before = Object.getOwnPropertyDescriptor(globalThis, "Float16Array");
  const { Graph } = await import("./dist/node/model/graph.js");
  const { createSession } = await import("./dist/node/backends/session.js");
  const { Tensor } = await import("onnxruntime-node");
  const g = new Graph();
  g.output("y", "float16", g.op("Neg", [g.input("x", "float16", [2])]));
  const session = await createSession(g, { device: { kind: "cpu", index: 0 }, threads: 1 });
  const { y } = await session.run({ x: new Tensor("float16", Uint16Array.of(0x3c00, 0xc100), [2]) });
  const after = Object.getOwnPropertyDescriptor(globalThis, "Float16Array");
  console.log(JSON.stringify({ bits: [...y.data], untouched: util.isDeepStrictEqual(before, after) }));
`;

it("passes float16 to and from a graph as bits, and leaves the global as it was", () => {
  const output = execFileSync(process.execPath, ["--input-type=module", "--eval", SCRIPT], { cwd: ROOT });
  expect(JSON.parse(String(output))).toEqual({ bits: [0xbc00, 0x4100], untouched: true });
});
