import { homedir } from "node:os";
import { join } from "node:path";

/** How to reach Hugging Face, from the variables that its own clients read. */
export interface HubSettings {
  readonly endpoint: string;
  readonly token: string | undefined;
  /** Where `hf auth login` keeps its token; read when `token` is not set. */
  readonly tokenFile: string;
  readonly offline: boolean;
  /** Hugging Face's cache, which Ringlet reads and never writes. */
  readonly cacheDir: string;
  readonly proxy: { readonly httpProxy: string; readonly httpsProxy: string; readonly noProxy: string };
}

export function hubSettings(env: NodeJS.ProcessEnv): HubSettings {
  const home = env.HF_HOME || join(env.XDG_CACHE_HOME || join(homedir(), ".cache"), "huggingface");
  const variable = (name: string): string => env[name] || env[name.toUpperCase()] || "";
  const proxy = (name: string): string => {
    const url = variable(name) || variable("all_proxy");
    return url && !url.includes("://") ? `http://${url}` : url;
  };
  return {
    endpoint: (env.HF_ENDPOINT || "https://huggingface.co").replace(/\/+$/, ""),
    token: env.HF_TOKEN?.trim() || undefined,
    tokenFile: env.HF_TOKEN_PATH || join(home, "token"),
    offline: /^(1|true|yes|on)$/i.test(env.HF_HUB_OFFLINE ?? ""),
    cacheDir: env.HF_HUB_CACHE || env.HUGGINGFACE_HUB_CACHE || join(home, "hub"),
    proxy: { httpProxy: proxy("http_proxy"), httpsProxy: proxy("https_proxy"), noProxy: variable("no_proxy") },
  };
}
