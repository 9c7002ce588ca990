// The files of an adapter, as Python's PEFT saves one.
import { join } from "node:path";
import { cacheRoot } from "../cache-file.js";

export const CONFIG_FILE = "adapter_config.json";
export const WEIGHTS_FILE = "adapter_model.safetensors";
/** What comes before a module's name in the name of one of its tensors. */
export const TENSOR_PREFIX = "base_model.model.";

/** Holds a folder for each adapter that has been downloaded, with both of its files. */
export function adaptersFolder(cacheDir: string): string {
  return join(cacheRoot(cacheDir), "adapters");
}
