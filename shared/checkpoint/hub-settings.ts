import { homedir } from "node:os";
import { join } from "node:path";

/** Where Ollama's installers for Linux keep models when it runs as a service. */
const OLLAMA_SERVICE_STORES = ["/usr/share/ollama/.ollama/models", "/var/lib/ollama/.ollama/models", "/var/lib/ollama"];

/** How to reach Hugging Face and Ollama's models, from the variables that their own clients read. */
export interface HubSettings {
  readonly endpoint: string;
  readonly token: string | undefined;
  /** Where `hf auth login` keeps its token; read when `token` is not set. */
  readonly tokenFile: string;
  readonly offline: boolean;
  /** Hugging Face's cache, which Ringlet reads and never writes. */
  readonly cacheDir: string;
  /** Ringlet reads these too, and never writes them. */
  readonly ollamaStores: readonly string[];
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
    ollamaStores: env.OLLAMA_MODELS
      ? [env.OLLAMA_MODELS]
      : [join(homedir(), ".ollama", "models"), ...OLLAMA_SERVICE_STORES],
    proxy: { httpProxy: proxy("http_proxy"), httpsProxy: proxy("https_proxy"), noProxy: variable("no_proxy") },
  };
}
