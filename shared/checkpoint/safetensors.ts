import { z } from "zod";
import { invalid, parseAs, parseJsonAs } from "../errors.js";
import { bytesOf, FLOAT_BYTES, type FloatType } from "../floats.js";
import { MIB, quote } from "../format.js";
import { type TensorLocation, valuesIn } from "./location.js";
import { type PrefixSource, refuseLfsPointer } from "./store.js";

const MAX_HEADER_BYTES = 32 * MIB;
/** Enough for most headers, so that one request finds the length and the header. */
const FIRST_READ_BYTES = 64 * 1024;

const ELEMENT_BYTES = new Map(Object.entries({ ...FLOAT_BYTES, I32: 4, U32: 4, I8: 1, U8: 1, F8_E4M3: 1, F8_E5M2: 1 }));

/** Undefined for a type that is never read. */
export function bytesOfTensor({ dtype, shape }: Pick<TensorLocation, "dtype" | "shape">): number | undefined {
  const each = ELEMENT_BYTES.get(dtype);
  return each && each * valuesIn(shape);
}

const offset = z.int().min(0);
const entrySchema = z.object({
  dtype: z.string().max(16),
  shape: z.array(offset).max(8),
  data_offsets: z.tuple([offset, offset]),
});

export interface SafetensorsHeader {
  readonly fileBytes: number;
  readonly tensors: ReadonlyMap<string, TensorLocation>;
}

/** What a file begins with when these tensors follow it, in this order. */
export function headerFor(tensors: readonly { name: string; dtype: FloatType; shape: readonly number[] }[]): Buffer {
  const entries: Record<string, object> = { __metadata__: { format: "pt" } };
  let offset = 0;
  for (const { name, dtype, shape } of tensors) {
    const end = offset + FLOAT_BYTES[dtype] * valuesIn(shape);
    entries[name] = { dtype, shape, data_offsets: [offset, end] };
    offset = end;
  }
  const json = JSON.stringify(entries);
  const padded = Buffer.from(json.padEnd(8 * Math.ceil(json.length / 8)));
  return Buffer.concat([bytesOf(BigUint64Array.of(BigInt(padded.length))), padded]);
}

/** Reads and checks a file's header. Undefined when there is no such file. */
export async function readHeader(store: PrefixSource, file: string): Promise<SafetensorsHeader | undefined> {
  const first = await store.prefix(file, FIRST_READ_BYTES);
  if (!first) return undefined;
  const { fileBytes } = first;
  refuseLfsPointer(file, first.data, "safetensors");
  if (fileBytes < 8) throw invalid(`${file} is truncated: it has ${fileBytes} bytes, too few for a safetensors header`);
  const dataStart = 8 + Number(first.data.readBigUInt64LE());
  if (dataStart > MAX_HEADER_BYTES) throw invalid(`${file} is malformed: it does not begin with a safetensors header`);
  if (dataStart > fileBytes) throw invalid(`${file} is truncated: it ends inside its header, at byte ${fileBytes}`);

  const whole = dataStart <= first.data.length ? first : await store.prefix(file, dataStart);
  const json = whole?.data.toString("utf8", 8, dataStart) ?? "";
  const tensors = new Map<string, TensorLocation>();
  for (const [name, entry] of Object.entries(parseJsonAs(z.looseObject({}), json, `the header of ${file}`))) {
    if (name === "__metadata__") continue;
    const where = `tensor ${quote(name)} in ${file}`;
    const { dtype, shape, data_offsets } = parseAs(entrySchema, entry, where);
    const [start, end] = data_offsets;
    if (end - start !== (bytesOfTensor({ dtype, shape }) ?? end - start)) {
      throw invalid(`${where} is malformed: ${end - start} bytes cannot hold ${dtype} [${shape}]`);
    }
    if (dataStart + end > fileBytes) {
      throw invalid(`${file} is truncated: it has ${fileBytes} bytes, and ${quote(name)} ends at ${dataStart + end}`);
    }
    tensors.set(name, { file, dtype, shape, offset: dataStart + start });
  }
  return { fileBytes, tensors };
}
