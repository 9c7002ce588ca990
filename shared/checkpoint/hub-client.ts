import { readFile } from "node:fs/promises";
import { finished } from "node:stream/promises";
import pLimit, { type LimitFunction } from "p-limit";
import type { Dispatcher } from "undici";
import { z } from "zod";
import { invalid, parseJsonAs, RingletError } from "../errors.js";
import { VERSION } from "../version.js";
import type { HubSettings } from "./hub-settings.js";
import { RateLimitWaits, rateLimitError } from "./rate-limit.js";

const MAX_REDIRECTS = 8;
const SILENCE_TIMEOUT_MS = 60_000;

export interface HubResponse {
  /** It holds one of the client's connections until it is read to its end or destroyed. */
  readonly body: Dispatcher.ResponseData["body"];
  /** False when the server ignored `Range` and the body starts at byte 0. */
  readonly partial: boolean;
  readonly fileBytes: number | undefined;
  readonly commit: string | undefined;
}

export interface RequestOptions {
  /** False makes a rate limit an error. */
  readonly waitOutRateLimit?: boolean;
}

interface Answer extends Dispatcher.ResponseData {
  /** Where the redirects ended. */
  readonly url: URL;
  readonly commit: string | undefined;
}

const listingSchema = z.object({ siblings: z.array(z.object({ rfilename: z.string() })) });

/** Plain `/resolve/` requests for one repository. */
export class HubClient {
  /** Whether any request has reached the end of its redirects. */
  hasAnswered = false;
  private readonly connections: LimitFunction;
  private agent: Dispatcher | undefined;
  private savedToken: Promise<string | undefined> | undefined;
  private readonly closing = new AbortController();
  private readonly waits: RateLimitWaits;
  /** Where each `/resolve/` URL led. Asking there again does not count against the hub's rate limit. */
  private readonly resolved = new Map<string, URL>();

  constructor(
    private readonly settings: HubSettings,
    private readonly repo: string,
    log?: (message: string) => void,
    private readonly maxConnections?: number,
  ) {
    this.connections = pLimit(maxConnections ?? Infinity);
    this.waits = new RateLimitWaits(this.closing.signal, log);
  }

  /** Undefined when the hub has no such file. */
  async get(
    revision: string,
    file: string,
    start: number,
    end: number,
    options: RequestOptions = {},
  ): Promise<HubResponse | undefined> {
    const own = this.urlOf(`${this.repo}/resolve/${encodeURIComponent(revision)}/${file}`, file);
    const known = this.resolved.get(own.href);
    const range = `bytes=${start}-${end - 1}`;
    const { statusCode, headers, body, commit, url } = await this.follow(known ?? own, range, options).catch(
      (error) => {
        this.resolved.delete(own.href);
        throw error;
      },
    );
    const [, from, total] = /^bytes (\d+)-\d+\/(\d+)$/.exec(String(headers["content-range"])) ?? [];
    const partial = statusCode === 206 && Number(from) === start;
    if (partial || statusCode === 200) {
      if (url.href !== own.href) this.resolved.set(own.href, url);
      const size = partial ? total : headers["content-length"];
      return { body, commit, partial, fileBytes: size === undefined ? undefined : Number(size) };
    }
    await body.dump();
    if (known) {
      // A signed URL expires by its server's clock, so being refused is the one sure sign of that.
      this.resolved.delete(own.href);
      return this.get(revision, file, start, end, options);
    }
    if (statusCode === 404) return undefined;
    throw this.refusal(statusCode, file, Boolean(await this.token()));
  }

  /** The names of a revision's files. A mirror that has no API lists none. */
  async list(revision: string): Promise<string[]> {
    const what = "the list of files";
    const url = this.urlOf(`api/models/${this.repo}/revision/${encodeURIComponent(revision)}`, what);
    const { statusCode, body } = await this.follow(url, undefined, {});
    if (statusCode === 200)
      return parseJsonAs(listingSchema, await body.text(), what).siblings.map((file) => file.rfilename);
    await body.dump();
    if (statusCode < 500) return [];
    throw this.refusal(statusCode, what, Boolean(await this.token()));
  }

  private urlOf(path: string, what: string): URL {
    const { endpoint, offline } = this.settings;
    if (offline) {
      throw new RingletError("unavailable", `${what} of ${this.repo} is not cached, and HF_HUB_OFFLINE is set`);
    }
    if (!URL.canParse(endpoint)) throw invalid("HF_ENDPOINT is not a URL");
    return new URL(`${endpoint}/${path}`);
  }

  private async token(): Promise<string | undefined> {
    this.savedToken ??= readFile(this.settings.tokenFile, "utf8").catch(() => undefined);
    return this.settings.token ?? (await this.savedToken)?.trim();
  }

  /** The first answer that is neither a redirect nor a rate limit. */
  private async follow(
    first: URL,
    range: string | undefined,
    { waitOutRateLimit = true }: RequestOptions,
  ): Promise<Answer> {
    let url = first;
    let commit: string | undefined;
    for (let redirects = 0; redirects <= MAX_REDIRECTS; ) {
      const response = await this.sendInTurn(url, range);
      const { statusCode, headers, body } = response;
      commit ??= /^[0-9a-f]{7,64}$/.exec(String(headers["x-repo-commit"]))?.[0];
      if (statusCode === 429) {
        await body.dump();
        const hasToken = Boolean(await this.token());
        if (!waitOutRateLimit) throw rateLimitError(headers, hasToken);
        await this.waits.after(headers, hasToken);
      } else if (statusCode >= 300 && statusCode < 400 && headers.location) {
        await body.dump();
        url = new URL(String(headers.location), url);
        redirects++;
      } else {
        this.waits.served();
        this.hasAnswered = true;
        return { ...response, url, commit };
      }
    }
    throw new RingletError("unavailable", `the hub redirected ${first.pathname} more than ${MAX_REDIRECTS} times`);
  }

  /** Waits here for a connection, since `close` does not reach every request in undici's own queue. */
  private sendInTurn(url: URL, range: string | undefined): Promise<Dispatcher.ResponseData> {
    return new Promise((resolve, reject) => {
      this.connections(async () => {
        const response = await this.send(url, range);
        resolve(response);
        await finished(response.body);
      }).catch(reject);
    });
  }

  private async send(url: URL, range: string | undefined): Promise<Dispatcher.ResponseData> {
    // Loaded here, since it takes a tenth of a second and most starts make no request.
    const [{ EnvHttpProxyAgent, request }, token] = await Promise.all([import("undici"), this.token()]);
    if (this.closing.signal.aborted) throw new RingletError("unavailable", "the download was cancelled");
    this.agent ??= new EnvHttpProxyAgent({
      ...this.settings.proxy,
      proxyTunnel: false,
      connections: this.maxConnections,
      headersTimeout: SILENCE_TIMEOUT_MS,
      bodyTimeout: SILENCE_TIMEOUT_MS,
    });
    // Weights come from a CDN, which must not see the token.
    const authorization =
      token && url.origin === new URL(this.settings.endpoint).origin ? `Bearer ${token}` : undefined;
    const response = await request(url, {
      dispatcher: this.agent,
      headers: { range, authorization, "user-agent": `ringlet/${VERSION}` },
    });
    // Whoever reads the body sees its errors; abandoning it must not raise one.
    response.body.on("error", () => {});
    return response;
  }

  private refusal(status: number, file: string, hasToken: boolean): Error {
    if (status === 401 || status === 403) {
      const cure = hasToken ? "check that your HF_TOKEN has access" : "accept its terms on the hub and set HF_TOKEN";
      const message = `the hub refused access (HTTP ${status}): the model is unknown, private or gated; check the name, or ${cure}`;
      return new RingletError("forbidden", message);
    }
    const message = `the hub answered HTTP ${status} for ${file}`;
    const passing = status >= 500 || [206, 408].includes(status);
    return passing ? new Error(message) : new RingletError("failed", message);
  }

  async close(): Promise<void> {
    this.closing.abort();
    await this.agent?.destroy();
  }
}
