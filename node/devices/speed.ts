import { Tensor } from "onnxruntime-node";
import { encodeHalves } from "../../shared/floats.js";
import { BLOCK } from "../../shared/model/slab-formats.js";
import { createSession, type SessionSettings } from "../backends/session.js";
import { Graph } from "../model/graph.js";

const WIDTH = 1024;
const ROWS = 16;
/** A GPU needs more work in a run, or the cost of starting one would hide its speed. */
const PRODUCTS = { cpu: 8, gpu: 64 };
const MAX_RUNS = 12;
const ENOUGH_MS = 1000;

/** Operations a second in int8 products of a small batch. The best run counts, since other start-ups share the cores. */
export async function measureFlops(settings: SessionSettings): Promise<number> {
  const onCpu = settings.device.kind === "cpu";
  const type = onCpu ? "float32" : "float16";
  const products = onCpu ? PRODUCTS.cpu : PRODUCTS.gpu;
  const g = new Graph();
  const blocks = WIDTH / BLOCK;
  const scale = new Float32Array(WIDTH * blocks).fill(1 / WIDTH);
  const levels = g.constant("levels", "uint8", [WIDTH, blocks, BLOCK], new Uint8Array(WIDTH * WIDTH).fill(129));
  const scales = g.constant("scales", type, [WIDTH, blocks], onCpu ? scale : encodeHalves(scale));
  const attributes = { K: WIDTH, N: WIDTH, bits: 8, block_size: BLOCK, accuracy_level: onCpu ? 4 : 0 };
  let x = g.cast(g.input("x", "float32", [ROWS, WIDTH]), type);
  for (let product = 0; product < products; product++) x = g.op("ms.MatMulNBits", [x, levels, scales], attributes);
  g.output("y", "float32", g.cast(x, "float32"));

  const session = await createSession(g, settings);
  const feeds = { x: new Tensor(new Float32Array(ROWS * WIDTH).fill(1), [ROWS, WIDTH]) };
  const times: number[] = [];
  // The first run compiles shaders, and so never counts towards having run enough.
  while (times.length < MAX_RUNS && times.slice(1).every((ms) => ms * times.length < ENOUGH_MS)) {
    const started = performance.now();
    await session.run(feeds);
    times.push(performance.now() - started);
  }
  await session.release();
  return (2 * ROWS * WIDTH * WIDTH * products) / (Math.min(...times) / 1000);
}
