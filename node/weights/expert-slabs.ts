// A layer's experts are one tensor of up to gigabytes, so it is converted an expert at a time.

import { bySpan, type Span } from "../../shared/checkpoint/location.js";
import { locate, type Manifest } from "../../shared/model/manifest.js";
import type { Slab } from "../../shared/model/slab-formats.js";
import { expertsOf } from "../../shared/model/slabs.js";

/** One expert's share of a slab, and the parts of the checkpoint that it is made from. */
export interface ExpertSlab extends Slab {
  readonly spans: readonly Span[];
}

function eachExpert(manifest: Manifest, slab: Slab): ExpertSlab[] {
  const { stack, sources } = slab.weight;
  if (!stack) return [];
  const count = stack.experts;
  const each = sources.length / count;
  return Array.from({ length: count }, (_, expert) => ({
    ...expertsOf(slab, expert, expert + 1),
    spans: sources
      .slice(expert * each, (expert + 1) * each)
      .flatMap(({ tensor }) => locate(manifest, tensor).encoding.spans),
  }));
}

/** The experts among a unit's slabs, in the checkpoint's order. */
export function expertSlabs(manifest: Manifest, slabs: readonly Slab[]): ExpertSlab[] {
  return slabs.flatMap((slab) => eachExpert(manifest, slab)).sort((a, b) => bySpan(a.spans[0], b.spans[0]));
}

/** From all the gate's rows and then all of up's, to one of each in turn. */
export function interleave(data: Buffer, rows: number): Buffer {
  const rowBytes = data.length / rows;
  const mixed = Buffer.allocUnsafe(data.length);
  for (let row = 0; row < rows; row++) {
    const from = ((row % 2) * (rows / 2) + (row >> 1)) * rowBytes;
    data.copy(mixed, row * rowBytes, from, from + rowBytes);
  }
  return mixed;
}
