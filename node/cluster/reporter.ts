// Tells the gateway how a node is doing: its progress as it fetches, and every second its load and its links' delays.
import { setTimeout as sleep } from "node:timers/promises";
import type { NodeServiceClient } from "../../shared/generated/node_service.js";
import { ask, within } from "../../shared/wire/calls.js";
import type { OpaqueStatus } from "../../shared/wire/status.js";
import type { Host } from "../host.js";

const REPORT_EVERY_MS = 1000;
const CALL_TIMEOUT_MS = 5000;
/** A link's delay is the least of this many round trips, since one may include connecting or a busy process. */
const ROUND_TRIPS = 3;

class Delay {
  private samplesMs: number[] = [];

  get ms(): number | undefined {
    return this.samplesMs.length > 0 ? Math.min(...this.samplesMs) : undefined;
  }

  async measure(call: () => Promise<unknown>): Promise<void> {
    const startedMs = performance.now();
    this.samplesMs = await call().then(
      () => [...this.samplesMs, Math.round(100 * (performance.now() - startedMs)) / 100].slice(-ROUND_TRIPS),
      () => [],
    );
  }
}

export class Reporter {
  private next: { readonly client: NodeServiceClient; readonly delay: Delay } | undefined;
  private readonly closing = new AbortController();

  constructor(
    private readonly host: Pick<Host, "hello" | "meter">,
    private readonly gateway: NodeServiceClient,
  ) {
    void this.keepReporting();
  }

  report(status: OpaqueStatus): void {
    this.post(status).catch(() => {});
  }

  /** Measures the link to the next node, until the function that it returns is called. */
  watchNext(client: NodeServiceClient): () => void {
    this.next = { client, delay: new Delay() };
    return () => {
      if (this.next?.client === client) this.next = undefined;
    };
  }

  close(): void {
    this.closing.abort();
  }

  private post(status: OpaqueStatus): Promise<unknown> {
    const request = { requestId: "", status: JSON.stringify({ ...status, instance: this.host.hello.instance }) };
    return ask((done) => this.gateway.sendOpaqueStatus(request, ...within(CALL_TIMEOUT_MS), done));
  }

  private async keepReporting(): Promise<void> {
    const { signal } = this.closing;
    const toGateway = new Delay();
    while (!signal.aborted) {
      const { next } = this;
      await next?.delay.measure(() => ask((done) => next.client.healthCheck({}, ...within(CALL_TIMEOUT_MS), done)));
      const status = {
        ...this.host.meter.read(),
        rss_bytes: process.memoryUsage.rss(),
        gateway_ms: toGateway.ms,
        next_ms: next?.delay.ms,
      };
      await toGateway.measure(() => this.post({ type: "node_status", ...status }));
      await sleep(REPORT_EVERY_MS, undefined, { signal }).catch(() => {});
    }
  }
}
