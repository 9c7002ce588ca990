import { writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { copyOfTiny, ROOT, readJson, scratch, tiny } from "./fixtures.js";

/** Options for a command that finds a GPU of this kind (see pretend-gpu.js), and NVIDIA cards with this many MiB free. */
export function pretend(kind, cardsMib = []) {
  const folder = scratch();
  const rows = cardsMib.map((mib, index) => `echo "GPU-${index}, ${mib}, 9.0, Card ${index}"`);
  writeFileSync(join(folder, "nvidia-smi"), ["#!/bin/sh", ...rows, ""].join("\n"), { mode: 0o755 });
  const env = {
    PRETEND_GPU: kind,
    PRETEND_BROKEN: folder,
    RINGLET_DEVICE: "auto",
    CUDA_VISIBLE_DEVICES: undefined,
    NODE_OPTIONS: `--import ${ROOT}/tests/support/pretend-gpu.js`,
    PATH: folder + delimiter + process.env.PATH,
  };
  return { env, breakCard: (index) => writeFileSync(join(folder, `cuda${index}`), "") };
}

export const SMALL_HEADS = "the GPU kernels cannot run heads of size 8";

/** A model that no GPU runs. */
export const withSmallHeads = () =>
  copyOfTiny("gpt2", { n_head: readJson(join(tiny("gpt2"), "config.json")).n_embd / 8 });
