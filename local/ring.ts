// A gateway together with nodes on the same machine.

import { mostReplicas } from "../gateway/cluster/allocate.js";
import type { Gateway } from "../gateway/gateway.js";
import type { ServedModel } from "../gateway/models/served-model.js";
import type { Picked } from "../node/devices/pick.js";
import { usableCores } from "../node/devices/resources.js";
import { invalid, RingletError } from "../shared/errors.js";
import { type Address, localAddress } from "../shared/wire/address.js";
import { type LenderOptions, membersOf, shareOf } from "./lending.js";
import { type LocalNodeEvents, LocalNodes } from "./nodes.js";

export interface LocalRingOptions extends Pick<LocalNodeEvents, "onLog"> {
  readonly count: number;
  /** The nodes share these among them. */
  readonly devices: readonly Picked[];
  /** Whether the user named the devices. If not, one that cannot load a model leaves it to another. */
  readonly named: boolean;
  readonly node: Omit<LenderOptions, "name" | "gateway" | "listen">;
  readonly ringAddress: Address;
  /** Whether nodes from elsewhere may yet join, so that a model which does not fit is worth waiting with. */
  readonly open: boolean;
}

export function checkNodeCount(count: number, models: readonly ServedModel[]): void {
  const partsIn = ({ deployment }: ServedModel): number => {
    const { slicing } = deployment.options.requirements;
    return typeof slicing === "object" ? slicing.parts : 1;
  };
  const most = Math.max(...models.map((model) => model.layers * partsIn(model) * mostReplicas(model.replicas)));
  const what = models.some((model) => partsIn(model) > 1) ? "slices" : "layers";
  if (count <= most) return;
  const whose = models.length > 1 ? "the deepest model's" : models[0].replicas === 1 ? "the model's" : "the replicas'";
  throw invalid(`${count} nodes are more than ${whose} ${most} ${what}; each node needs at least one`);
}

/**
 * `ready` rejects if the default model fails before it has ever served, since trying again would only hide the cause.
 * A failure to load is let pass if `hasStandIn` says that the node has another device to try. `fail` rejects `ready`
 * for any other reason, and returns false once the model has served.
 */
export function firstPlan(
  { catalog }: Gateway,
  names: readonly string[],
  open: boolean,
  hasStandIn: (name: string) => boolean = () => false,
): { ready: Promise<void>; fail: (reason: string) => boolean } {
  let reject: ((error: Error) => void) | undefined;
  function fail(reason: string): boolean {
    reject?.(new RingletError("failed", reason));
    return reject !== undefined;
  }
  const ready = new Promise<void>((resolve, rejectReady) => {
    reject = rejectReady;
    const succeed = (): void => {
      reject = undefined;
      resolve();
    };
    const { deployment } = catalog.default;
    deployment.once("live", succeed);
    catalog.on("change", () => catalog.isSettled && succeed());
    // A default that was loaded at run time can only be unloaded through a running gateway, so its failure must not end one.
    if (!catalog.defaultIsListedFirst) return;
    deployment.prependListener(
      "unloadable",
      (name, reason) => names.includes(name) && !hasStandIn(name) && fail(reason),
    );
    // Nor must a lack of memory while a pinned model holds it, since that model too can be unloaded.
    const isCrowdedOut = (): boolean =>
      catalog.served.some(
        (other) =>
          other.deployment !== deployment &&
          other.deployment.options.pinned &&
          other.deployment.rings.some(({ plan }) => plan),
      );
    deployment.prependListener("unfit", (reason) => open || isCrowdedOut() || fail(reason));
  });
  return { ready, fail };
}

/** Returns a function to call when a member cannot load the default model. It says whether its node has a device left to try. */
function standIns({ cluster, catalog }: Gateway): (name: string) => boolean {
  const failed = new Set<string>();
  // A device that failed is tried again within seconds, while its stand-in may still be loading. So a second failure
  // ends nothing, unless the model did not fit without it.
  const needed = new Set<string>();
  catalog.default.deployment.on("unfit", () => {
    for (const name of failed) needed.add(name);
  });
  return (name) => {
    if (needed.has(name)) return false;
    failed.add(name);
    const member = cluster.members.find(({ id }) => id === name);
    const siblings = member ? cluster.groupOf(member) : [];
    return siblings.some((each) => !failed.has(each.id) && !catalog.default.deployment.eligibility.refusalOf(each));
  };
}

export function startLocalNodes(
  gateway: Gateway,
  options: LocalRingOptions,
): { nodes: LocalNodes; ready: Promise<void> } {
  const { count, devices, named, node, ringAddress, open, onLog } = options;
  const names = Array.from({ length: count }, (_, index) => `node-${index + 1}`);
  if (count > 1) gateway.cluster.insistOn(names);
  // Nodes that each take every core get in each other's way as soon as two steps are in flight.
  const threads = node.threads ?? Math.max(1, Math.floor(usableCores() / count));
  const each = { ...node, threads, gateway: localAddress(ringAddress), listen: { host: ringAddress.host, port: 0 } };
  const members = names.flatMap((name, index) => membersOf({ ...each, name }, shareOf(devices, index, count), named));
  const memberNames = members.map(({ name }) => name);
  const { ready, fail } = firstPlan(gateway, memberNames, open, named ? undefined : standIns(gateway));
  function onExit(name: string, reason: string): boolean {
    if (!fail(`${name} could not start: ${reason}`)) onLog(name, `ended (${reason}); starting it again`, true);
    return true;
  }
  return { ready, nodes: new LocalNodes(members, { onLog, onExit }) };
}
