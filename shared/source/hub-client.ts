import { readFile } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import type { Dispatcher } from "undici";
import { codeOf, invalid, messageOf, RingletError } from "../errors.js";
import { VERSION } from "../version.js";
import type { HubSettings } from "./hub-settings.js";

const MAX_REDIRECTS = 8;
const MAX_FAILURES = 6;
const FIRST_RETRY_MS = 100;
const SILENCE_TIMEOUT_MS = 60_000;

export interface HubResponse {
  readonly body: Dispatcher.ResponseData["body"];
  /** False when the server ignored `Range` and the body starts at byte 0. */
  readonly partial: boolean;
  readonly fileBytes: number | undefined;
  readonly commit: string | undefined;
}

/** Counts failures in a row and waits between them. Errors that a retry cannot cure are thrown at once. */
export class Retries {
  private failures = 0;

  constructor(private readonly what: string) {}

  progressed(): void {
    this.failures = 0;
  }

  async after(error: unknown): Promise<void> {
    if (error instanceof RingletError || /^E(NOSPC|DQUOT|FBIG)$/.test(String(codeOf(error)))) throw error;
    // A connection that timed out has already cost ten seconds.
    this.failures += codeOf(error) === "UND_ERR_CONNECT_TIMEOUT" ? MAX_FAILURES / 2 : 1;
    if (this.failures >= MAX_FAILURES) {
      const message = `could not download ${this.what}: ${messageOf(error)}; check the network, HF_ENDPOINT and proxy variables`;
      throw new RingletError("unavailable", message, { cause: error });
    }
    await sleep(FIRST_RETRY_MS * 2 ** (this.failures - 1));
  }
}

/** Plain `/resolve/` requests for one repository. */
export class HubClient {
  private agent: Dispatcher | undefined;
  private token: Promise<string | undefined> | undefined;
  private closed = false;

  constructor(
    private readonly settings: HubSettings,
    private readonly repo: string,
  ) {}

  /** Undefined when the hub has no such file. */
  async get(revision: string, file: string, start: number, end: number): Promise<HubResponse | undefined> {
    const { endpoint, offline, tokenFile } = this.settings;
    if (offline) {
      throw new RingletError("unavailable", `${file} of ${this.repo} is not cached, and HF_HUB_OFFLINE is set`);
    }
    // Loaded here, since it takes a tenth of a second and most starts make no request.
    const { EnvHttpProxyAgent, request } = await import("undici");
    if (this.closed) throw new RingletError("unavailable", "the download was cancelled");
    if (!URL.canParse(endpoint)) throw invalid("HF_ENDPOINT is not a URL");
    this.agent ??= new EnvHttpProxyAgent({
      ...this.settings.proxy,
      proxyTunnel: false,
      headersTimeout: SILENCE_TIMEOUT_MS,
      bodyTimeout: SILENCE_TIMEOUT_MS,
    });
    this.token ??= readFile(tokenFile, "utf8").catch(() => undefined);
    const token = this.settings.token ?? (await this.token)?.trim();
    let url = new URL(`${endpoint}/${this.repo}/resolve/${encodeURIComponent(revision)}/${file}`);
    const { origin } = url;
    let commit: string | undefined;

    for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
      const { statusCode, headers, body } = await request(url, {
        dispatcher: this.agent,
        headers: {
          range: `bytes=${start}-${end - 1}`,
          "user-agent": `ringlet/${VERSION}`,
          // Weights come from a CDN, which must not see the token.
          authorization: token && url.origin === origin ? `Bearer ${token}` : undefined,
        },
      });
      // Whoever reads the body sees its errors; abandoning it must not raise one.
      body.on("error", () => {});
      commit ??= /^[0-9a-f]{7,64}$/.exec(String(headers["x-repo-commit"]))?.[0];
      if (statusCode === 200) {
        const length = headers["content-length"];
        return { body, commit, partial: false, fileBytes: length === undefined ? undefined : Number(length) };
      }
      const range = /^bytes (\d+)-\d+\/(\d+)$/.exec(String(headers["content-range"]));
      if (statusCode === 206 && range && Number(range[1]) === start) {
        return { body, commit, partial: true, fileBytes: Number(range[2]) };
      }
      await body.dump();
      if (statusCode === 404) return undefined;
      if (statusCode < 300 || statusCode >= 400 || !headers.location) throw this.refusal(statusCode, file, !!token);
      url = new URL(String(headers.location), url);
    }
    throw new RingletError("unavailable", `the hub redirected ${file} more than ${MAX_REDIRECTS} times`);
  }

  private refusal(status: number, file: string, hasToken: boolean): Error {
    if (status === 401 || status === 403) {
      const cure = hasToken ? "check that your HF_TOKEN has access" : "accept its terms on the hub and set HF_TOKEN";
      const message = `the hub refused access (HTTP ${status}): the model is unknown, private or gated; check the name, or ${cure}`;
      return new RingletError("forbidden", message);
    }
    const message = `the hub answered HTTP ${status} for ${file}`;
    const passing = status >= 500 || [206, 408, 429].includes(status);
    return passing ? new Error(message) : new RingletError("failed", message);
  }

  async close(): Promise<void> {
    this.closed = true;
    await this.agent?.destroy();
  }
}
