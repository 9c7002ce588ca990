// What placement's own model predicts for groups that are larger than this machine can run. Nothing is measured.
import { assumedPaces, USUAL } from "../cli/assumed-pace.js";
import { tokenMsOf } from "../gateway/ring/group-times.js";
import { divide } from "../gateway/ring/groups.js";
import { slicingOf } from "../gateway/ring/slicing.js";
import { specOf } from "../shared/model/families/index.js";
import type { Quant } from "../shared/model/layout.js";
import { printTable } from "./stats.js";
import { LLAMA3_8B_WHOLE } from "./synthetic-model.js";

const SHAPES = {
  "8B": LLAMA3_8B_WHOLE,
  "70B": {
    ...LLAMA3_8B_WHOLE,
    num_hidden_layers: 80,
    hidden_size: 8192,
    intermediate_size: 28_672,
    num_attention_heads: 64,
  },
};
const NETWORKS = {
  "10 Gbit/s, 0.2 ms": { ...USUAL, gigabitsPerSecond: 10, roundTripMs: 0.2 },
  "1 Gbit/s, 0.5 ms": USUAL,
  "Wi-Fi: 300 Mbit/s, 6 ms": { ...USUAL, gigabitsPerSecond: 0.3, roundTripMs: 6 },
};
const SIZES = [2, 4, 8];

export function projectGroups(quant: Quant): void {
  const rows = Object.entries(SHAPES).flatMap(([name, config]) => {
    const spec = specOf(config);
    const manifest = { name, fingerprint: "", config, files: {}, tensors: {} };
    const slicing = slicingOf({ spec, manifest }, { quant });
    if (typeof slicing === "string") throw new Error(slicing);
    const layers = { start: 0, end: spec.layers };
    return Object.entries(NETWORKS).map(([network, assumptions]) => {
      const nodes = assumedPaces(Math.max(...SIZES), slicing, assumptions).map((pace) => ({
        pace,
        memory: [{ id: pace.instance }],
        flops: 1,
        capacity: Infinity,
      }));
      const aloneMs = tokenMsOf([{ node: nodes[0], layers }], slicing);
      const groupMs = (size: number): number =>
        tokenMsOf(
          divide(nodes.slice(0, size), slicing.parts).map((share) => ({ ...share, layers })),
          slicing,
        );
      return [
        name,
        network,
        (1000 / aloneMs).toFixed(1),
        ...SIZES.map((size) => `${(aloneMs / groupMs(size)).toFixed(2)}×`),
      ];
    });
  });
  printTable(
    ["Shape", "Links and their round trip", "One node, tokens/s", ...SIZES.map((size) => `${size} nodes`)],
    rows,
  );
}
