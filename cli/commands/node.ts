import { hostname } from "node:os";
import { Command } from "@commander-js/extra-typings";
import { devicesToLend, type LenderOptions, MAX_NAME_LENGTH, membersOf } from "../../local/lending.js";
import { NodeGroup } from "../../local/node-group.js";
import type { LocalNodeOptions } from "../../local/nodes.js";
import type { RingNode } from "../../node/cluster/ring-node.js";
import type { NodeOptions } from "../../node/host.js";
import { invalid } from "../../shared/errors.js";
import { formatLayers } from "../../shared/model/layers.js";
import { formatAddress } from "../../shared/wire/address.js";
import { checkExposure } from "../exposure.js";
import { flag, layerRange, text } from "../flags.js";
import { listenAddressOf } from "../listen-address.js";
import { logFlags, nodeLogTo, openLog } from "../log.js";
import {
  cacheFlags,
  computeFlags,
  computeSettings,
  deviceFlags,
  discoverFlags,
  drainFlags,
  MODEL_GROUPS,
  reachFlags,
  securityFlags,
  securityOf,
  sourceSettings,
  type ValuesOf,
  withGroups,
} from "../options.js";
import { dieNow, stopSignal } from "../signals.js";
import type { Terminal } from "../terminal.js";

const nodeFlags = new Command()
  .addOption(
    flag("--name <name>", "what the ring calls this node")
      .argParser(text)
      .default(hostname().slice(0, MAX_NAME_LENGTH), "the host name"),
  )
  .addOption(flag("--layers <first-last>", "hold exactly these layers, both ends included").argParser(layerRange));

const GROUPS = [
  reachFlags,
  nodeFlags,
  cacheFlags,
  deviceFlags,
  computeFlags,
  discoverFlags,
  drainFlags,
  securityFlags,
  ...MODEL_GROUPS,
  logFlags,
] as const;
type Values = ValuesOf<typeof GROUPS>;

async function ringPortOf(values: Values): Promise<Pick<NodeOptions, "listen" | "security">> {
  const security = await securityOf(values);
  const listen = await listenAddressOf(values, security);
  checkExposure(listen.host, security);
  return { listen, security };
}

async function settingsOf(values: Values): Promise<Omit<LenderOptions, "gateway" | "drainTimeoutMs">> {
  const { name, layers } = values;
  return {
    ...computeSettings(values),
    ...sourceSettings(values),
    ...(await ringPortOf(values)),
    name,
    layers,
  };
}

function listenersOf(terminal: Terminal): Pick<NodeOptions, "log" | "onDevice" | "onDead"> {
  return {
    log: (message) => terminal.warn(message),
    onDevice: (message) => terminal.say(message),
    onDead(reason) {
      process.stderr.write(`ringlet: ${reason}; ending this node so that it can be restarted\n`, dieNow);
      // In a container, process 1 cannot kill itself.
      setTimeout(() => process.abort(), 1000);
    },
  };
}

/** One device is served by this process, and several by a child process each. */
async function startMembers(
  members: readonly LocalNodeOptions[],
  named: boolean,
  terminal: Terminal,
): Promise<RingNode | NodeGroup> {
  if (members.length > 1) return new NodeGroup(members, { named, onLog: nodeLogTo(terminal) });
  const { RingNode } = await import("../../node/cluster/ring-node.js");
  return RingNode.start({ ...members[0], ...listenersOf(terminal), narrate: (message) => terminal.say(message) });
}

async function joinRing(values: Values, terminal: Terminal): Promise<void> {
  const { join, advertise, device } = values;
  const drainTimeoutMs = 1000 * values.drainTimeout;
  const settings: LenderOptions = {
    ...(await settingsOf(values)),
    gateway: join ?? "discover",
    advertise,
    drainTimeoutMs,
  };
  const stopped = stopSignal();
  const named = device !== "auto";
  const node = await startMembers(membersOf(settings, await devicesToLend(device), named), named, terminal);
  const signal = await Promise.race([stopped, node.finished]);
  if (!signal) return;
  terminal.say("Leaving the ring once its layers are held elsewhere");
  await node.leave(drainTimeoutMs);
}

async function standAlone(model: string, values: Values, terminal: Terminal): Promise<void> {
  const { startLayerServer } = await import("../../node/direct/layer-server.js");
  const settings = await settingsOf(values);
  const interrupted = new AbortController();
  const stopped = stopSignal().then(() => interrupted.abort(invalid("interrupted")));
  const server = await startLayerServer({
    ...values,
    ...settings,
    ...listenersOf(terminal),
    device: values.device === "auto" ? values.device : values.device[0],
    model,
    contextTokens: values.context,
    signal: interrupted.signal,
    onProgress: (done, total) => terminal.progress(done, total),
  });
  terminal.say(
    `Serving layers ${formatLayers(server.layers)} of ${server.modelLayers} of ${server.modelId} at ${formatAddress(server.address)}`,
  );
  await stopped;
  await server.close();
}

function checkRole(model: string | undefined, values: Values): void {
  const joins = values.join !== undefined || values.discover;
  if (joins && model)
    throw invalid("a node that joins takes its model from the gateway; leave out the model, or --join");
  if (!joins && !model) throw invalid("give --join HOST:PORT or --discover to join a ring, or a model to stand alone");
  if (model && values.device !== "auto" && values.device.length > 1)
    throw invalid('a node that stands alone runs on one device; name one, or use "ringlet serve" for several');
}

/** Throws what a node would at its start, as far as that can be known without starting one. */
export async function checkNode(model: string | undefined, values: Values): Promise<void> {
  checkRole(model, values);
  await ringPortOf(values);
}

export function nodeCommand(): Command<[string | undefined], Values> {
  return withGroups(new Command("node"), GROUPS)
    .summary("join a gateway's ring")
    .description("join a gateway's ring, or serve a model's layers alone for direct calls")
    .argument("[model]", "only for a node that stands alone; a ring's nodes take the model from their gateway")
    .action((model, values) => {
      checkRole(model, values);
      const { terminal } = openLog(values);
      return model ? standAlone(model, values, terminal) : joinRing(values, terminal);
    });
}
