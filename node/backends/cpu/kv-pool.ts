// The CPU's KV pool. The binding reads inputs in place but copies outputs, so the pool is an input of the graph, and
// only a step's new keys and values come out, to be stored here.
import { Tensor } from "onnxruntime-node";
import { allFinite } from "../../../shared/floats.js";
import { ZERO_PAGE } from "../../../shared/page-ledger.js";
import type { Graph, Value } from "../../model/graph.js";
import type { Chunk } from "../backend.js";
import { BLOCK_TOKENS } from "./tiles.js";

const ARRAYS = { float32: Float32Array, float16: Uint16Array, uint8: Uint8Array, int8: Int8Array };
/** Layers share tensors, because each input costs time in every run. Node.js 20 allows no larger array. */
const MAX_TENSOR_BYTES = 2 ** 32 - 1;

/** One of the things that the pool holds for each token, layer and KV head. */
export interface Plane {
  readonly name: string;
  readonly type: keyof typeof ARRAYS;
  readonly width: number;
}

export interface PoolShape {
  readonly layers: number;
  readonly kvHeads: number;
  readonly pages: number;
  readonly pageTokens: number;
}

type Words = Int32Array | Uint8Array;

function rowBytesOf({ type, width }: Plane): number {
  return width * ARRAYS[type].BYTES_PER_ELEMENT;
}

/** A tensor's contents in the widest words that divide the plane's rows. */
function wordsOf({ data, type }: Tensor, plane: Plane): Words {
  if (!ArrayBuffer.isView(data)) throw new Error(`expected numbers from the graph, got ${type}`);
  const { buffer, byteOffset, byteLength } = data;
  if (rowBytesOf(plane) % 4 === 0) return new Int32Array(buffer, byteOffset, byteLength / 4);
  return new Uint8Array(buffer, byteOffset, byteLength);
}

/**
 * Blocks are ordered by page, then layer, then head, so the system never gives memory to pages that were never used.
 */
export class KvPool {
  readonly feeds: Record<string, Tensor> = {};
  private readonly layersPerTensor: number;
  /** By plane, and then by tensor. */
  private readonly words: Words[][];

  constructor(
    readonly planes: readonly Plane[],
    private readonly shape: PoolShape,
  ) {
    const { layers, kvHeads, pages, pageTokens } = shape;
    const layerRows = pages * pageTokens * kvHeads;
    const most = Math.max(1, Math.floor(MAX_TENSOR_BYTES / (layerRows * Math.max(...planes.map(rowBytesOf)))));
    // A divisor, since room for a layer that does not exist would lie between the others' blocks and take memory.
    this.layersPerTensor = Math.min(layers, most);
    while (layers % this.layersPerTensor !== 0) this.layersPerTensor--;
    const rows = layerRows * this.layersPerTensor;
    this.words = planes.map((plane) =>
      Array.from({ length: layers / this.layersPerTensor }, (_, index) => {
        const { name, type, width } = plane;
        const tensor = new Tensor(type, new ARRAYS[type](rows * width), [rows / BLOCK_TOKENS, BLOCK_TOKENS, width]);
        this.feeds[`${name}_${index}`] = tensor;
        return wordsOf(tensor, plane);
      }),
    );
  }

  /** Where the first layer keeps a sequence's `block`th block. Beyond its pages, a block of zeros. */
  blockOf(pages: readonly number[], block: number, head: number): number {
    const perPage = this.shape.pageTokens / BLOCK_TOKENS;
    const page = pages[Math.floor(block / perPage)] ?? ZERO_PAGE;
    return (page * perPage + (block % perPage)) * this.layersPerTensor * this.shape.kvHeads + head;
  }

  /** For each plane, one layer's `blocks`, each [BLOCK_TOKENS, width]. `layer` counts from the pool's first. */
  gather(g: Graph, layer: number, blocks: Value): Value[] {
    const own = g.add(blocks, g.scalar("int32", (layer % this.layersPerTensor) * this.shape.kvHeads));
    return this.planes.map(({ name, type, width }) => {
      const input = `${name}_${Math.floor(layer / this.layersPerTensor)}`;
      return g.op("Gather", [g.input(input, type, ["blocks", BLOCK_TOKENS, width]), own]);
    });
  }

  /** Adds the outputs that `store` takes. `byLayer` has each plane's new rows, by token and then by head. */
  addOutputs(g: Graph, byLayer: readonly (readonly Value[])[]): void {
    for (const [index, { name, type }] of this.planes.entries()) {
      const rows = byLayer.map((planes) => planes[index]);
      g.output(`new_${name}`, type, g.op("Concat", rows, { axis: 0 }));
    }
  }

  /** The same outputs, from each layer's own tensors. */
  joinOutputs(byLayer: readonly (readonly Tensor[])[]): Record<string, Tensor> {
    const entries = this.planes.map((plane, index) => {
      const { name, type, width } = plane;
      const values = byLayer.length * byLayer[0][index].size;
      const joined = new Tensor(type, new ARRAYS[type](values), [values / width, width]);
      const words = wordsOf(joined, plane);
      for (const [layer, planes] of byLayer.entries()) {
        words.set(wordsOf(planes[index], plane), (layer * words.length) / byLayer.length);
      }
      return [`new_${name}`, joined];
    });
    return Object.fromEntries(entries);
  }

  /**
   * Keeps the chunk whose first token is the step's `first`, unless its numbers are not finite: a mask does not remove
   * NaN, so one left in the pool would spoil the page's next user.
   */
  store(outputs: Readonly<Record<string, Tensor>>, chunk: Chunk, first: number): boolean {
    const tensors = this.planes.map(({ name }) => outputs[`new_${name}`]);
    if (!tensors.every((tensor) => this.isFinite(tensor, first, chunk.tokens))) return false;
    for (const [plane, tensor] of tensors.entries())
      this.copy(plane, wordsOf(tensor, this.planes[plane]), chunk, first);
    return true;
  }

  private isFinite({ data, dims: [, width] }: Tensor, first: number, tokens: number): boolean {
    if (!(data instanceof Float32Array || data instanceof Uint16Array)) return true;
    const { layers, kvHeads } = this.shape;
    for (let layer = 0; layer < layers; layer++) {
      const from = (layer * data.length) / layers + first * kvHeads * width;
      if (!allFinite(data.subarray(from, from + tokens * kvHeads * width))) return false;
    }
    return true;
  }

  /** Word by word, since rows are too short for `set` to be quicker. */
  private copy(plane: number, source: Words, { position, tokens, pages }: Chunk, first: number): void {
    const { layers, kvHeads } = this.shape;
    const rowWords = rowBytesOf(this.planes[plane]) / source.BYTES_PER_ELEMENT;
    for (let layer = 0; layer < layers; layer++) {
      const target = this.words[plane][Math.floor(layer / this.layersPerTensor)];
      let from = (layer * source.length) / layers + first * kvHeads * rowWords;
      for (let token = position; token < position + tokens; token++) {
        const block = this.blockOf(pages, Math.floor(token / BLOCK_TOKENS), (layer % this.layersPerTensor) * kvHeads);
        for (let head = 0; head < kvHeads; head++) {
          const to = ((block + head) * BLOCK_TOKENS + (token % BLOCK_TOKENS)) * rowWords;
          for (let word = 0; word < rowWords; word++) target[to + word] = source[from++];
        }
      }
    }
  }
}
