// Tells the gateway every second how a node is doing: its load, its memory and its links' delays.
import { setTimeout as sleep } from "node:timers/promises";
import type { NodeServiceClient } from "../../shared/generated/node_service.js";
import type { StageReport } from "../../shared/generated/ring_service.js";
import { ask, within } from "../../shared/wire/calls.js";
import type { Host } from "../host.js";
import type { Membership } from "./membership.js";
import type { GrpcUplink } from "./uplink.js";

const REPORT_EVERY_MS = 1000;
const CALL_TIMEOUT_MS = 5000;
/** A link's delay is the least of this many round trips, since one may include connecting or a busy process. */
const ROUND_TRIPS = 3;

class LinkDelays {
  private readonly samplesMs = new WeakMap<NodeServiceClient, number[]>();

  of(client: NodeServiceClient | undefined): number | undefined {
    const samplesMs = client && this.samplesMs.get(client);
    return samplesMs && Math.min(...samplesMs);
  }

  async measure(client: NodeServiceClient): Promise<void> {
    const startedMs = performance.now();
    try {
      await ask((done) => client.healthCheck({}, ...within(CALL_TIMEOUT_MS), done));
      const ms = Math.round(100 * (performance.now() - startedMs)) / 100;
      this.samplesMs.set(client, [...(this.samplesMs.get(client) ?? []), ms].slice(-ROUND_TRIPS));
    } catch {
      this.samplesMs.delete(client);
    }
  }
}

export async function keepReporting(
  host: Host,
  membership: Membership,
  uplink: GrpcUplink,
  until: AbortSignal,
): Promise<void> {
  const delays = new LinkDelays();
  const withDelay = (stage: StageReport): StageReport => ({
    ...stage,
    nextMs: delays.of(uplink.nextNodes.get(stage.model)),
  });
  const sample = (): { atMs: number; busyMs: number } => ({ atMs: performance.now(), busyMs: host.executor.busyMs });
  let before = sample();
  while (!until.aborted) {
    await Promise.all([uplink.gateway, ...uplink.nextNodes.values()].map((client) => delays.measure(client)));
    if (until.aborted) return;
    const now = sample();
    const report = {
      rssBytes: host.rssBytes + membership.trainingRssBytes,
      busy: Math.max(0, Math.min(1, (now.busyMs - before.busyMs) / Math.max(1, now.atMs - before.atMs))),
      gatewayMs: delays.of(uplink.gateway),
      stages: membership.takeStageReports().map(withDelay),
    };
    uplink.send({ $case: "report", value: report });
    before = now;
    await sleep(REPORT_EVERY_MS, undefined, { signal: until }).catch(() => {});
  }
}
