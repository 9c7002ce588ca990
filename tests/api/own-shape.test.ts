// Qwen3.5, whose tower reads a picture in its own shape.
import { afterAll, beforeAll, expect, it } from "vitest";
import { ownShapeOf } from "../../shared/model/preparation.js";
import { gridOf } from "../../shared/pictures/tiles.js";
import { checkOwnShapes } from "../support/own-shape.js";
import { recordedChat, seeing, visionReference } from "../support/pictures.js";
import { serve, stopAll } from "../support/processes.js";

let api;
beforeAll(async () => {
  api = await serve(seeing("qwen3_5"), ["--quant", "none", "--nodes", 1]);
});
afterAll(stopAll);

it("scores a reply to two pictures as transformers does", () => checkOwnShapes({}, 2e-4));

it("scales pictures as its processor does, within the limit on their area", () => {
  const settings = { size: { shortest_edge: 65_536, longest_edge: 16_777_216 } };
  const preparation = ownShapeOf({ "preprocessor_config.json": settings }, 32, 4096);
  for (const [width, height, ...scaled] of visionReference("qwen3_5").sizes) {
    expect(Object.values(gridOf({ width, height }, preparation).size), `${width} × ${height}`).toEqual(scaled);
  }
  expect(() => gridOf({ width: 100_000, height: 20 }, preparation)).toThrow("100000 × 20 is too narrow");
});

it.each([0, 1])("gives transformers' reply to chat %i, cold and from the prefix cache", async (index) => {
  const { body, promptTokens, text } = recordedChat("qwen3_5", index);
  for (const isCached of [false, true]) {
    const { choices, usage } = await api.chat(body);
    expect([choices[0].message.content, usage.prompt_tokens]).toEqual([text, promptTokens]);
    expect(usage.prompt_tokens_details.cached_tokens > promptTokens / 2).toBe(isCached);
  }
});
