// A training file as examples. The gateway tokenizes it, and every line is checked before the first step.
import { createHash } from "node:crypto";
import { z } from "zod";
import { type GatewayHttp, NO_TIMEOUT } from "../../client/http.js";
import { invalid } from "../../shared/errors.js";
import { MIB } from "../../shared/format.js";
import { type ExamplesView, examplesView } from "../../shared/training/views.js";
import { bytesIn, type Document, readDocuments } from "../documents.js";

const CALL = { records: 256, bytes: MIB / 4 };

const recordSchema = z.union([z.string(), z.looseObject({})], 'expected a "text" or a "messages" field');
export type Records = Document<z.infer<typeof recordSchema>>[];

/** Typed arrays, because a large file has tens of millions of tokens. */
export interface StoredExample {
  readonly tokens: Int32Array;
  readonly targets: Int32Array;
}

export interface Dataset extends Omit<ExamplesView, "records"> {
  readonly examples: readonly StoredExample[];
  /** Differs whenever the examples do. */
  readonly digest: string;
}

export function readRecords(file: string): Promise<Records> {
  return readDocuments(file, recordSchema, ["text", "messages"]);
}

function inCalls(records: Records): Records[] {
  const calls: Records[] = [[]];
  let bytes = 0;
  for (const record of records) {
    const own = bytesIn(record.content);
    if (bytes > 0 && (bytes + own > CALL.bytes || calls[calls.length - 1].length === CALL.records)) {
      calls.push([]);
      bytes = 0;
    }
    calls[calls.length - 1].push(record);
    bytes += own;
  }
  return calls;
}

export async function tokenize(
  http: GatewayHttp,
  model: string | undefined,
  file: string,
  records: Records,
): Promise<Dataset> {
  const examples: StoredExample[] = [];
  const hash = createHash("sha256");
  let base: Omit<ExamplesView, "records"> | undefined;
  for (const call of inCalls(records)) {
    const sent = call.map(({ content }) => (typeof content === "string" ? { text: content } : content));
    const { records: results, ...rest } = await http.post(
      "/train/examples",
      { model: base?.model ?? model, records: sent },
      examplesView,
      NO_TIMEOUT,
    );
    base = rest;
    for (const [index, result] of results.entries()) {
      if ("error" in result) throw invalid(`cannot learn from ${call[index].where}: ${result.error}`);
      for (const example of result) {
        hash.update(JSON.stringify(example));
        examples.push({ tokens: Int32Array.from(example.tokens), targets: Int32Array.from(example.targets) });
      }
    }
  }
  if (!base || examples.length === 0) throw invalid(`${file} has nothing to learn from`);
  return { ...base, examples, digest: hash.digest("hex") };
}
