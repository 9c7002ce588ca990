import { invalid } from "../errors.js";
import { MIB } from "../format.js";
import type { ExampleRequest } from "../generated/node_service.js";
import { type Example, IGNORED } from "../training/examples.js";
import { checkTokenIds, readInts } from "./tensor.js";

const MAX_EXAMPLE_ROWS = 1024;
const MAX_EXAMPLE_BYTES = 8 * MIB;

/** The rows of a SendExample request, each cut to its length. Empty rows are left out. */
export function readExample(request: ExampleRequest, vocabulary: number, contextTokens: number): Example[] {
  const [rows = 0, width = 0] = request.example?.shape ?? [];
  if (rows > MAX_EXAMPLE_ROWS || (request.example?.tensorData.length ?? 0) > MAX_EXAMPLE_BYTES) {
    throw invalid(`example may have ${MAX_EXAMPLE_ROWS} rows and ${MAX_EXAMPLE_BYTES} bytes at most`);
  }
  const tokens = readInts(request.example, "example", ["rows", "tokens"]);
  const targets = readInts(request.target, "target", [rows, width]);
  const cut = readInts(request.length, "length", [rows]).map((length, row) => {
    if (length < 0 || length > width) throw invalid(`length[${row}] is ${length}, but rows have ${width} tokens`);
    if (length > contextTokens) throw invalid(`length[${row}] is ${length}, but the context is ${contextTokens}`);
    const own = (all: number[]): number[] => all.slice(row * width, row * width + length);
    checkTokenIds(own(tokens), vocabulary, "example");
    const mayIgnore = request.adapter !== undefined;
    checkTokenIds(
      own(targets).filter((id) => !mayIgnore || id !== IGNORED),
      vocabulary,
      "target",
    );
    return { tokens: own(tokens), targets: own(targets) };
  });
  if (cut.every((row) => row.tokens.length === 0)) throw invalid("every length is 0, so there is nothing to score");
  return cut.filter((row) => row.tokens.length > 0);
}
