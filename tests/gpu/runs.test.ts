import { expect, it } from "vitest";
import { planRuns } from "../../node/backends/gpu/runs.js";

const SHAPE = { heads: 32, kvHeads: 8, headDim: 128 };
const chunk = (position, tokens, logitRows) => ({
  position,
  tokens,
  logitRows,
  pages: [],
  hidden: Float32Array.from({ length: 2 * tokens }, (_, index) => index),
});
const runsOn = (kind, chunks) =>
  planRuns(chunks, SHAPE, { kind, index: 0 }).map((run) =>
    run.map(({ chunk, position, tokens, logitRows, hidden }) => [chunk, position, tokens, logitRows, hidden[0]]),
  );

it("cuts a deep chunk into consecutive runs on WebGPU, and leaves it whole on CUDA", () => {
  const step = [chunk(5, 1, 1), chunk(4000, 256, 20)];
  expect(runsOn("webgpu", step)).toEqual([
    [
      [0, 5, 1, 1, 0],
      [1, 4000, 123, 0, 0],
    ],
    [[1, 4123, 123, 10, 246]],
    [[1, 4246, 10, 10, 492]],
  ]);
  expect(runsOn("cuda", step).map((run) => run.length)).toEqual([2]);
});

it("starts another run before padding to the longest sequence outgrows a buffer", () => {
  const step = [chunk(8000, 1, 1), chunk(5, 1, 1), chunk(5, 1, 1)];
  expect(runsOn("webgpu", step).map((run) => run.length)).toEqual([2, 1]);
});
