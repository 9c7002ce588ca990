// How a step is cut into runs, and a prompt into chunks. It needs no GPU.
import { expect, it } from "vitest";
import { LLAMA3_8B, QWEN3_30B_A3B } from "../../bench/synthetic-model.js";
import { planRuns, runRulesOf } from "../../node/backends/gpu/runs.js";
import { specOf } from "../../shared/model/families/index.js";

const WINDOWED = { ...LLAMA3_8B, model_type: "mistral", sliding_window: 4096 };
const chunk = (position, tokens, logitRows = 1) => ({
  position,
  tokens,
  logitRows,
  pages: [],
  hidden: Float32Array.from({ length: 2 * tokens }, (_, index) => index),
});
const streams = (count, position) => Array.from({ length: count }, () => chunk(position, 1));
const plan = (config, device, chunks) => planRuns(chunks, runRulesOf(specOf(config).blocks, { index: 0, ...device }));
const sizes = (runs) => runs.map((run) => run.map(({ tokens }) => tokens));

it.each(["webgpu", "cuda"])("%s runs a chunk of 512 tokens whole at any depth", (kind) => {
  for (const config of [LLAMA3_8B, QWEN3_30B_A3B, WINDOWED]) {
    for (const position of [0, 20_000, 130_000])
      expect(sizes(plan(config, { kind }, [chunk(position, 512)]))).toEqual([[512]]);
  }
});

it.each([
  ["webgpu", [9]],
  ["cuda", [8, 1]],
])("%s runs 8 streams of 20,000 tokens together, and with a chunk as %j", (kind, lengths) => {
  expect(plan(LLAMA3_8B, { kind }, streams(8, 20_000))).toHaveLength(1);
  expect(plan(LLAMA3_8B, { kind }, [...streams(8, 20_000), chunk(20_000, 512)]).map((run) => run.length)).toEqual(
    lengths,
  );
});

it("starts another run before attention's scratch passes its limit, which a larger buffer raises", () => {
  const lengths = (device) => plan(WINDOWED, { kind: "webgpu", ...device }, streams(6, 8000)).map((run) => run.length);
  expect([lengths({}), lengths({ maxBufferBytes: 2 ** 31 })]).toEqual([[3, 3], [6]]);
});

it("slices a deep chunk in order where the shader for long ones is avoided", () => {
  const runs = plan(WINDOWED, { kind: "webgpu", maxChunkTokens: 31 }, [chunk(8000, 100, 30)]);
  expect(runs.map(([{ position, tokens, logitRows, hidden }]) => [position, tokens, logitRows, hidden[0]])).toEqual([
    [8000, 25, 0, 0],
    [8025, 25, 0, 50],
    [8050, 25, 5, 100],
    [8075, 25, 25, 150],
  ]);
});

it("gives WebGPU's experts one token at a time in a decode step, where it reads nothing back", () => {
  const on = (kind, chunks) => sizes(plan(QWEN3_30B_A3B, { kind }, chunks));
  expect(on("webgpu", streams(40, 100))).toEqual(Array(40).fill([1]));
  expect(on("webgpu", [chunk(9, 3, 3), chunk(5, 1)])).toEqual(Array(4).fill([1]));
  expect(on("webgpu", [chunk(9, 512), chunk(5, 1)])).toEqual([[512, 1]]);
  expect(on("cuda", streams(3, 100))).toEqual([[1, 1, 1]]);
});
