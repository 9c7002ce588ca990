import type { Socket } from "node:net";
import { resolve } from "node:path";
import { type Duplex, duplexPair } from "node:stream";
import { isMainThread } from "node:worker_threads";
import { z } from "zod";
import { DEFAULTS } from "../local/defaults.js";
import { hubSettings } from "../shared/checkpoint/hub-settings.js";
import { parseDevice } from "../shared/devices.js";
import { parseAs, RingletError } from "../shared/errors.js";
import { KV_CHOICES, QUANTS } from "../shared/model/layout.js";
import { createClient } from "./client.js";
import type { FullClient } from "./full-client.js";
import { GatewayHttp } from "./http.js";
import { readModelCard } from "./models.js";
import type { LoadOptions } from "./types.js";

function callback<T>(): z.ZodType<T> {
  return z.custom<T>((value) => typeof value === "function", "expected a function");
}

const optionsSchema = z.strictObject({
  quant: z.enum(QUANTS).default(DEFAULTS.quant),
  kvType: z.enum(KV_CHOICES).optional(),
  device: z.string().default("auto"),
  threads: z.int().min(1).max(1024).optional(),
  context: z.int().min(2).optional(),
  cacheDir: z.string().min(1).optional(),
  modelSampling: z.boolean().optional(),
  onNotice: callback<LoadOptions["onNotice"]>().optional(),
  onProgress: callback<LoadOptions["onProgress"]>().optional(),
  signal: z.instanceof(AbortSignal).optional(),
});

/** The client speaks HTTP even here, so that it behaves the same in every detail. */
function inMemoryHttp(accept: (connection: Duplex) => void): GatewayHttp {
  return new GatewayHttp("http://local", undefined, (_target, connected) => {
    const [near, far] = duplexPair();
    near.on("close", () => far.destroy());
    far.on("close", () => near.destroy());
    accept(far);
    // undici asks for a socket, but uses only what every duplex stream has.
    setImmediate(() => connected(null, near as Socket));
  });
}

/**
 * A client of a model that runs on worker threads of this process, with no port open. `model` is a Hugging Face id,
 * optionally with `@revision`, or a folder. The process stays alive until `terminate` is called.
 */
export async function load(model: string = DEFAULTS.model, options: LoadOptions = {}): Promise<FullClient> {
  const reference = parseAs(z.string().min(1), model, "the model's name");
  const { device, context, cacheDir, onNotice, ...rest } = parseAs(optionsSchema, options, "the options object");
  if (!isMainThread && process.env.ORT_DISABLE_TELEMETRY !== "1") {
    const message =
      "a worker thread cannot turn ONNX Runtime's telemetry off; start the process with ORT_DISABLE_TELEMETRY=1";
    throw new RingletError("precondition", message);
  }
  // Loaded here, so that a program which only connects needs no native code.
  const { startEmbeddedRing } = await import("../local/embedded-ring.js");
  const { accept, close } = await startEmbeddedRing(reference, {
    ...rest,
    device: device === "auto" ? device : parseDevice(device),
    contextTokens: context,
    cacheDir: resolve(cacheDir ?? (process.env.RINGLET_CACHE_DIR || DEFAULTS.cacheDir)),
    hub: hubSettings(process.env),
    log: onNotice ?? ((message) => process.emitWarning(message, "RingletWarning")),
  });
  const http = inMemoryHttp(accept);
  try {
    return createClient(await readModelCard(http), http, { release: close });
  } catch (error) {
    await close();
    throw error;
  }
}
