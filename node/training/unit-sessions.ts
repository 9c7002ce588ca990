// Runs training graphs on the CPU, with one unit's weights in memory at a time.
import { createHash } from "node:crypto";
import { open } from "node:fs/promises";
import { type InferenceSession, Tensor } from "onnxruntime-node";
import { CPU } from "../../shared/devices.js";
import { layoutOf } from "../../shared/model/layout.js";
import type { Part } from "../../shared/model/slab-formats.js";
import type { Unit } from "../../shared/model/weights.js";
import { createSession } from "../backends/session.js";
import { type LayerCache, unitPath } from "../weights/layer-cache.js";
import type { TrainingGraph } from "./graphs.js";
import { bufferBytesFor } from "./memory.js";

/** A single read returns less than 2 GiB. */
const READ_BYTES = 2 ** 30;

export type RunUnit = (feeds: Record<string, Tensor>) => Promise<InferenceSession.ReturnType>;

function tensorAt(buffer: ArrayBuffer, { type, dims, offset, bytes }: Part): Tensor {
  if (type === "float32") return new Tensor(type, new Float32Array(buffer, offset, bytes / 4), dims);
  if (type === "int32") return new Tensor(type, new Int32Array(buffer, offset, bytes / 4), dims);
  if (type === "float16") return new Tensor(type, new Uint16Array(buffer, offset, bytes / 2), dims);
  return type === "int8"
    ? new Tensor(type, new Int8Array(buffer, offset, bytes), dims)
    : new Tensor(type, new Uint8Array(buffer, offset, bytes), dims);
}

export class UnitSessions {
  /** By the hash of their graphs, which most layers share. */
  private readonly sessions = new Map<string, InferenceSession>();
  private readonly buffer: ArrayBuffer;
  private held: Unit | undefined;
  private holdsUnsigned = false;

  constructor(
    private readonly cache: LayerCache,
    units: readonly Unit[],
    private readonly threads: number,
  ) {
    this.buffer = new ArrayBuffer(bufferBytesFor(cache, units));
  }

  /** One run must end before the next starts. */
  async prepare(unit: Unit, { graph, parts }: TrainingGraph): Promise<RunUnit> {
    const key = createHash("sha256").update(graph.encode()).digest("hex");
    const session =
      this.sessions.get(key) ??
      (await createSession(graph, { device: CPU, threads: this.threads, sharesMemory: true }));
    this.sessions.set(key, session);
    const weights = Object.fromEntries([...parts].map(([name, part]) => [name, tensorAt(this.buffer, part)]));
    const { bytes } = layoutOf(this.cache.model, unit, this.cache);
    const takesUnsigned = [...parts.values()].some(({ offset }) => offset >= bytes);
    return async (feeds) => {
      if (this.held !== unit) await this.read(unit, bytes);
      if (takesUnsigned && !this.holdsUnsigned) this.addUnsigned(bytes);
      return session.run({ ...weights, ...feeds });
    };
  }

  private addUnsigned(bytes: number): void {
    const [signed, unsigned] = [0, bytes].map((offset) => new Int32Array(this.buffer, offset, bytes / 4));
    for (let i = 0; i < signed.length; i++) unsigned[i] = signed[i] ^ 0x80808080;
    this.holdsUnsigned = true;
  }

  private async read(unit: Unit, bytes: number): Promise<void> {
    const path = unitPath(this.cache, unit);
    const file = await open(path);
    this.held = undefined;
    this.holdsUnsigned = false;
    try {
      for (let at = 0; at < bytes; ) {
        const { bytesRead } = await file.read(new Uint8Array(this.buffer, at, Math.min(READ_BYTES, bytes - at)), {
          position: at,
        });
        if (bytesRead === 0) throw new Error(`${path} is truncated`);
        at += bytesRead;
      }
    } finally {
      await file.close();
    }
    this.held = unit;
  }
}
