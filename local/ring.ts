// A gateway together with nodes on the same machine.

import type { Coordinator } from "../gateway/cluster/cluster.js";
import { usableCores } from "../node/devices/resources.js";
import { invalid, RingletError } from "../shared/errors.js";
import type { ModelSpec } from "../shared/model/spec.js";
import { type Address, localAddress } from "../shared/wire/address.js";
import { type LocalNodeEvents, type LocalNodeOptions, LocalNodes } from "./nodes.js";

export interface LocalRingOptions extends Pick<LocalNodeEvents, "onLog"> {
  readonly count: number;
  readonly node: Omit<LocalNodeOptions, "name" | "gateway" | "listen">;
  readonly ringAddress: Address;
  /** Whether nodes from elsewhere may yet join, so that a model which does not fit is worth waiting with. */
  readonly open: boolean;
}

export function checkNodeCount(count: number, { layers }: ModelSpec): void {
  if (count > layers)
    throw invalid(`${count} nodes are more than the model's ${layers} layers; each node needs at least one`);
}

/**
 * `ready` rejects on the first failure: before a ring has ever worked, trying again would only hide the cause.
 * `fail` reports one, and returns false once the ring has been live.
 */
export function firstPlan(
  ring: Coordinator,
  names: readonly string[],
  open: boolean,
): { ready: Promise<void>; fail: (reason: string) => boolean } {
  let reject: ((error: Error) => void) | undefined;
  const ready = new Promise<void>((resolve, rejectReady) => {
    reject = rejectReady;
    ring.once("live", () => {
      reject = undefined;
      resolve();
    });
  });
  function fail(reason: string): boolean {
    reject?.(new RingletError("failed", reason));
    return reject !== undefined;
  }
  ring.on("unloadable", (name, reason) => names.includes(name) && fail(reason));
  ring.on("unfit", (reason) => open || fail(reason));
  return { ready, fail };
}

export function startLocalNodes(
  ring: Coordinator,
  options: LocalRingOptions,
): { nodes: LocalNodes; ready: Promise<void> } {
  const { count, node, ringAddress, open, onLog } = options;
  const names = Array.from({ length: count }, (_, index) => `node-${index + 1}`);
  if (count > 1) ring.insistOn(names);
  // Nodes that each take every core get in each other's way as soon as two steps are in flight.
  const threads = node.threads ?? Math.max(Math.min(2, usableCores()), Math.floor(usableCores() / count));
  const each = { ...node, threads, gateway: localAddress(ringAddress), listen: { host: ringAddress.host, port: 0 } };
  const { ready, fail } = firstPlan(ring, names, open);
  function onExit(name: string, reason: string): void {
    if (!fail(`${name} could not start: ${reason}`)) onLog(name, `ended (${reason}); starting it again`, true);
  }
  return {
    ready,
    nodes: new LocalNodes(
      names.map((name) => ({ ...each, name })),
      { onLog, onExit },
    ),
  };
}
