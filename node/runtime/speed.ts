import { Tensor } from "onnxruntime-node";
import { BLOCK } from "../../shared/model/layout.js";
import { Graph } from "../graph/graph.js";
import { createSession } from "./session.js";

const WIDTH = 1024;
const ROWS = 16;
const PRODUCTS = 8;
const RUNS = 12;

/** Operations a second in int8 products of a small batch. The best run counts, since other start-ups share the cores. */
export async function measureFlops(threads: number): Promise<number> {
  const g = new Graph();
  const blocks = WIDTH / BLOCK;
  const levels = g.constant("levels", "uint8", [WIDTH, blocks, BLOCK], new Uint8Array(WIDTH * WIDTH).fill(129));
  const scales = g.constant("scales", "float32", [WIDTH, blocks], new Float32Array(WIDTH * blocks).fill(1 / WIDTH));
  let x = g.input("x", "float32", [ROWS, WIDTH]);
  for (let product = 0; product < PRODUCTS; product++) {
    const attributes = { K: WIDTH, N: WIDTH, bits: 8, block_size: BLOCK, accuracy_level: 4 };
    x = g.op("ms.MatMulNBits", [x, levels, scales], attributes);
  }
  g.output("y", "float32", x);

  const session = await createSession(g, { threads });
  const feeds = { x: new Tensor(new Float32Array(ROWS * WIDTH).fill(1), [ROWS, WIDTH]) };
  let bestMs = Infinity;
  for (let run = 0; run < RUNS; run++) {
    const started = performance.now();
    await session.run(feeds);
    bestMs = Math.min(bestMs, performance.now() - started);
  }
  await session.release();
  return (2 * ROWS * WIDTH * WIDTH * PRODUCTS) / (bestMs / 1000);
}
