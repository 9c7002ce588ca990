// Cuts a step into runs of the graph. Most steps are one run. It is pure.
import { bufferBytesOf, type Device } from "../../../shared/devices.js";
import { GPU_RUN_SCRATCH_BYTES } from "../../../shared/model/parts/attention.js";
import { attentionsIn, type Block, expertsIn } from "../../../shared/model/parts/block.js";
import { sum } from "../../../shared/sum.js";
import type { Chunk } from "../backend.js";
import { chunkPart } from "../chunk-part.js";

/** Below this many tokens WebGPU attends to each tile of the context apart, and keeps every tile's result. */
export const LONG_CHUNK_TOKENS = 32;
const TILE_TOKENS = 64;
/**
 * In a step of up to this many tokens, as with drafts, running experts one token at a time also takes fewer shaders.
 */
const FEW_TOKENS = 16;

/** A run as attention sizes its scratch: every sequence is padded to the longest. */
interface Padded {
  readonly sequences: number;
  readonly tokens: number;
  readonly context: number;
}

/** What decides the runs of some layers on a device. */
export interface RunRules {
  readonly scratchBytes: (run: Padded) => number;
  readonly maxScratchBytes: number;
  /** Set when attention must be given a longer chunk as several sequences. */
  readonly pieceTokens?: number;
  /** Given several tokens, WebGPU's operator for experts stops in every layer to read their routing back. */
  readonly decodesSingly: boolean;
}

export function runRulesOf(blocks: readonly Block[], device: Device): RunRules {
  const attentions = attentionsIn(blocks);
  const queryWidth = Math.max(0, ...attentions.map(({ heads, headDim }) => heads * headDim));
  const keyWidth = Math.max(0, ...attentions.map(({ kvHeads, headDim }) => kvHeads * headDim));
  const maxScratchBytes = Math.min(GPU_RUN_SCRATCH_BYTES, bufferBytesOf(device));
  if (device.kind === "cuda") {
    // Where it has no flash attention, it copies out the context of every head for a chunk.
    const scratchBytes = ({ sequences, tokens, context }: Padded): number =>
      tokens > 1 ? 4 * queryWidth * sequences * context : 0;
    return { scratchBytes, maxScratchBytes, decodesSingly: false };
  }
  const windowed = attentions.some(({ window }) => window !== undefined);
  return {
    scratchBytes({ sequences, tokens, context }) {
      const tiles = tokens < LONG_CHUNK_TOKENS ? tokens * queryWidth * Math.ceil(context / TILE_TOKENS) : 0;
      // Its shaders for a sliding window cannot read pages, and so work on copies.
      const copies = windowed ? keyWidth * context + queryWidth * tokens : 0;
      return 4 * sequences * (tiles + copies);
    },
    maxScratchBytes,
    pieceTokens: windowed ? device.maxChunkTokens : undefined,
    decodesSingly: blocks.some(expertsIn),
  };
}

/** Some consecutive tokens of a step's chunk. Each part of a chunk goes in a different run. */
export interface Part extends Chunk {
  /** That chunk's index in the step. */
  readonly chunk: number;
}

/** One sequence, as the attention operator sees it. */
export type Piece = Pick<Chunk, "position" | "tokens" | "pages" | "windowPages">;

/** The operator stores a run's KV before it attends, so the pieces of one chunk can be sequences of the same run. */
export function piecesOf({ position, tokens, pages, windowPages, mutual }: Chunk, most = tokens): Piece[] {
  if (mutual) return [{ position, tokens, pages, windowPages }];
  return Array.from({ length: Math.ceil(tokens / most) }, (_, piece) => ({
    pages,
    windowPages,
    position: position + piece * most,
    tokens: Math.min(most, tokens - piece * most),
  }));
}

function scratchOf(chunks: readonly Chunk[], { scratchBytes, pieceTokens }: RunRules): number {
  const pieces = chunks.flatMap((chunk) => piecesOf(chunk, pieceTokens));
  return scratchBytes({
    sequences: pieces.length,
    tokens: Math.max(...pieces.map(({ tokens }) => tokens)),
    context: Math.max(...pieces.map(({ position, tokens }) => position + tokens)),
  });
}

/**
 * The most tokens in a part. A chunk is cut only if its scratch is too large and shorter parts would take much less.
 */
function partTokens(chunk: Chunk, rules: RunRules): number {
  const end = chunk.position + chunk.tokens;
  const scratchFor = (tokens: number): number => scratchOf([{ ...chunk, position: end - tokens, tokens }], rules);
  const limit = Math.max(rules.maxScratchBytes, 2 * scratchFor(Math.min(chunk.tokens, 2)));
  let { tokens } = chunk;
  while (scratchFor(tokens) > limit) tokens = Math.ceil(tokens / 2);
  return tokens;
}

function partsOf(whole: Part, most: number): Part[] {
  return piecesOf(whole, most).map(({ position, tokens }) => chunkPart(whole, position - whole.position, tokens));
}

/** A mutual chunk stays whole, and has a run to itself. */
export function planRuns(chunks: readonly Chunk[], rules: RunRules): Part[][] {
  const numbered = chunks.map((whole, chunk): Part => ({ ...whole, chunk }));
  const causal = numbered.filter(({ mutual }) => !mutual);
  return [...causalRuns(causal, rules), ...numbered.filter(({ mutual }) => mutual).map((part) => [part])];
}

function causalRuns(chunks: readonly Part[], rules: RunRules): Part[][] {
  const counts = chunks.map(({ tokens }) => tokens);
  if (rules.decodesSingly && sum(counts) <= Math.max(FEW_TOKENS, chunks.length)) {
    return chunks.flatMap((chunk) => partsOf(chunk, 1).map((part) => [part]));
  }
  const runs: Part[][] = [];
  for (const part of chunks.flatMap((chunk) => partsOf(chunk, partTokens(chunk, rules)))) {
    const open = runs.at(-1);
    if (open && open.at(-1)?.chunk !== part.chunk && scratchOf([...open, part], rules) <= rules.maxScratchBytes) {
      open.push(part);
    } else runs.push([part]);
  }
  return runs;
}
