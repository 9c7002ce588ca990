import { Tensor } from "onnxruntime-node";
import { encodeHalves } from "../../shared/floats.js";
import { ANY_ADAPTER_INPUT, adapterInputsOf } from "../model/adapters.js";
import type { Chunk, RunnerSettings } from "./backend.js";

/** Which of a run's tokens each adapter applies to. */
export function adapterFeeds(
  { adapters = [], cache }: RunnerSettings,
  chunks: readonly Chunk[],
): Record<string, Tensor> {
  if (adapters.length === 0) return {};
  const owners = chunks.flatMap(({ adapter, tokens }) => Array.from({ length: tokens }, () => adapter));
  const feeds: Record<string, Tensor> = { [ANY_ADAPTER_INPUT]: new Tensor("bool", [owners.some(Boolean)], []) };
  for (const adapter of adapters) {
    const { used, mask } = adapterInputsOf(adapter);
    const ones = Float32Array.from(owners, (owner) => Number(owner === adapter.fingerprint));
    const dims = [ones.length, 1];
    feeds[used] = new Tensor("bool", [ones.includes(1)], []);
    feeds[mask] = cache.kernels === "gpu" ? new Tensor("float16", encodeHalves(ones), dims) : new Tensor(ones, dims);
  }
  return feeds;
}
