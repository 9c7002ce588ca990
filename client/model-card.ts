import { z } from "zod";
import type { GatewayHttp } from "./http.js";

const setting = z.number().optional();

const cardSchema = z.object({
  id: z.string(),
  /** The model's own name, where `id` may be a --served-name. */
  root: z.string().optional(),
  max_model_len: z.number().optional(),
  recommended_sampling: z
    .object({ temperature: setting, top_p: setting, top_k: setting, min_p: setting, repetition_penalty: setting })
    .default({}),
});
export type ModelCard = z.infer<typeof cardSchema>;

/** The first call to any gateway. When it fails, `http` is closed. */
export async function readModelCard(http: GatewayHttp, signal?: AbortSignal): Promise<ModelCard> {
  try {
    const { data } = await http.call("GET", "/v1/models", z.object({ data: z.array(cardSchema).min(1) }), signal);
    return data[0];
  } catch (error) {
    await http.close();
    throw error;
  }
}
