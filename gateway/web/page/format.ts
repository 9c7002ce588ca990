// Figures as people read them.
import type { ModelCard } from "../../../shared/model-view.js";
import { describeCapabilities } from "./capabilities.js";

const MIB = 2 ** 20;
const GIB = 2 ** 30;

export const UNKNOWN = "–";

export function formatBytes(bytes: number): string {
  if (bytes >= GIB) return `${(bytes / GIB).toFixed(1)} GiB`;
  return bytes >= MIB ? `${Math.ceil(bytes / MIB)} MiB` : `${Math.ceil(bytes / 1024)} KiB`;
}

/** "12 of 90 MiB", or "12 MiB of 2.0 GiB". */
export function partOf(bytes: number, totalBytes: number): string {
  const [part, total] = [formatBytes(bytes), formatBytes(totalBytes)];
  return `${bytes === 0 || part.slice(-3) === total.slice(-3) ? part.slice(0, -4) : part} of ${total}`;
}

export function formatMs(ms: number): string {
  if (ms >= 1000) return `${(ms / 1000).toFixed(1)} s`;
  return ms < 0.1 ? "<0.1 ms" : `${ms.toFixed(ms < 10 ? 1 : 0)} ms`;
}

export function formatPercent(share: number): string {
  return share > 0 && share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`;
}

export function formatRate(rate: number): string {
  return rate.toFixed(rate > 0 && rate < 100 ? 1 : 0);
}

export function counted(count: number, one: string, many = `${one}s`): string {
  return `${count.toLocaleString("en")} ${count === 1 ? one : many}`;
}

/** Takes a half-open range, and shows it inclusive. */
export function describeLayers({ start, end }: { readonly start: number; readonly end: number }): string {
  return end - start === 1 ? `Layer ${start}` : `Layers ${start}–${end - 1}`;
}

/** What a model does, its quantisation and its context, as far as they are known. */
export function factsOf(card: ModelCard): string[] {
  const { capabilities, max_model_len } = card;
  const quant = card.quant === "auto" ? card.quantisation : card.quant;
  return [
    ...(capabilities ? [describeCapabilities(card)] : []),
    ...(quant ? [quant === "none" ? "not quantised" : quant] : []),
    ...(max_model_len ? [`${max_model_len.toLocaleString("en")}-token context`] : []),
  ];
}
