import { z } from "zod";
import { DEFAULTS } from "../local/defaults.js";
import { parseAs } from "../shared/errors.js";
import { createClient } from "./client.js";
import type { FullClient } from "./full-client.js";
import { GatewayHttp } from "./http.js";
import { readModelCard } from "./models.js";
import type { ConnectOptions } from "./types.js";

const optionsSchema = z.strictObject({
  apiKey: z.string().optional(),
  model: z.string().min(1).optional(),
  signal: z.instanceof(AbortSignal).optional(),
});

/** A client of a running gateway. Rejects at once if nothing answers there, or the key or the model is wrong. */
export async function connect(url: string | URL = DEFAULTS.url, options: ConnectOptions = {}): Promise<FullClient> {
  const { apiKey, model, signal } = parseAs(optionsSchema, options, "the options object");
  const http = new GatewayHttp(String(url), apiKey);
  return createClient(await readModelCard(http, { model, signal }), http, { defaultModel: model });
}
