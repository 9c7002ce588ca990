// `ringlet serve` and `ringlet gateway`: the same gateway, with and without nodes of its own.

import { EventEmitter, once } from "node:events";
import { resolve } from "node:path";
import { Command } from "@commander-js/extra-typings";
import { DEFAULTS } from "../../local/defaults.js";
import { devicesToLend } from "../../local/lending.js";
import type { LocalNodes } from "../../local/nodes.js";
import { checkNodeCount, startLocalNodes } from "../../local/ring.js";
import { invalid } from "../../shared/errors.js";
import {
  type Address,
  ALL_INTERFACES,
  formatAddress,
  isLoopback,
  LOOPBACK,
  localAddress,
} from "../../shared/wire/address.js";
import type { Security } from "../../shared/wire/channel.js";
import { type ModelList, modelListOf } from "../config.js";
import { checkExposure } from "../exposure.js";
import { flag, integer } from "../flags.js";
import { logFlags, nodeLogTo, openLog } from "../log.js";
import {
  apiFlags,
  cacheFlags,
  catalogFlags,
  computeFlags,
  computeSettings,
  deviceFlags,
  discoverFlags,
  drainFlags,
  MODEL_GROUPS,
  objectiveFlags,
  ringFlags,
  securityFlags,
  securityOf,
  sourceSettings,
  type ValuesOf,
  withGroups,
} from "../options.js";
import { reportRing } from "../ring-report.js";
import { stopSignal } from "../signals.js";

const MODELS_HELP = `Hugging Face ids, optionally with @revision, or folders; the first is the default (default: ${DEFAULTS.model}, env: RINGLET_MODEL)`;
const GATEWAY_GROUPS = [
  cacheFlags,
  ...MODEL_GROUPS,
  catalogFlags,
  apiFlags,
  ringFlags,
  objectiveFlags,
  discoverFlags,
  drainFlags,
  securityFlags,
  logFlags,
] as const;
const countFlags = new Command().addOption(
  flag("--nodes <n>", "node processes to run here").argParser(integer(1, 1024)).default(1),
);

type GatewayValues = ValuesOf<typeof GATEWAY_GROUPS>;
type LocalValues = ValuesOf<[typeof countFlags, typeof deviceFlags, typeof computeFlags]>;

/** A ring that no one else is meant to join stays on loopback, at any free port. */
function ringAddressOf(values: GatewayValues, security: Security, joinable: boolean): Address {
  if (!joinable) return { host: LOOPBACK, port: 0 };
  const guarded = security.identity !== undefined || security.insecure;
  const host = values.ringHost ?? (guarded || values.discover ? ALL_INTERFACES : values.host);
  return { host, port: values.ringPort ?? DEFAULTS.ringPort };
}

interface Checked extends ModelList {
  readonly security: Security;
  /** Whether nodes from elsewhere may join. */
  readonly joinable: boolean;
  readonly ringAddress: Address;
}

/** Makes every check that needs no network and writes nothing. */
export async function checkGateway(
  models: readonly string[],
  values: GatewayValues,
  hasLocalNodes: boolean,
): Promise<Checked> {
  const security = await securityOf(values);
  const flagsForJoining = [
    values.ringPort,
    values.ringHost,
    values.minNodes,
    values.discover,
    values.insecure,
    security.identity,
  ];
  const joinable = !hasLocalNodes || flagsForJoining.some((value) => value !== undefined);
  const ringAddress = ringAddressOf(values, security, joinable);
  checkExposure(ringAddress.host, security);
  if (values.discover && isLoopback(ringAddress.host))
    throw invalid("--discover needs a --ring-host that other machines can reach");
  return { security, joinable, ringAddress, ...(await modelListOf(models, values)) };
}

async function run(models: readonly string[], values: GatewayValues, local: LocalValues | undefined): Promise<void> {
  const { terminal, logger } = openLog(values);
  const checked = await checkGateway(models, values, local !== undefined);
  const { security, joinable, listed, fallbacks } = checked;
  const source = sourceSettings(values);
  const drainTimeoutMs = 1000 * values.drainTimeout;
  terminal.say(`Opening ${checked.references.join(", ")}`);
  // Loaded here, so that other commands start without Fastify and the tokenizer.
  const { Gateway } = await import("../../gateway/gateway.js");
  const requests = new EventEmitter<{ stop: [] }>();
  const gateway = new Gateway({
    ...values,
    logger,
    onStop: () => requests.emit("stop"),
    security,
    listed,
    fallbacks,
    source: { ...source, log: (message) => terminal.warn(message) },
    stateDir: values.stateDir && resolve(values.stateDir),
    objective: values.optimize,
    minNodes: Math.max(values.minNodes ?? 1, local?.nodes ?? 1),
    minNodesTimeoutMs: 1000 * values.minNodesTimeout,
    maxQueued: values.maxQueue,
    recoveryTimeoutMs: 1000 * values.recoveryTimeout,
    corsOrigins: values.corsOrigin,
    pictureHosts: values.pictureHost,
  });
  gateway.catalog.on("warning", (message) => terminal.warn(message));

  let nodes: LocalNodes | undefined;
  try {
    await gateway.catalog.start();
    if (local) checkNodeCount(local.nodes, gateway.catalog.served);
    const stopped = Promise.race([stopSignal(), once(requests, "stop").then(() => "stop" as const)]);
    const url = `http://${formatAddress(localAddress(await gateway.listenForClients(values)))}`;
    const ringAddress = await gateway.listenForNodes(checked.ringAddress);
    await gateway.catalog.recordStart();
    if (values.discover) gateway.announce(ringAddress.port);
    reportRing(gateway, terminal, { url, hasKey: values.apiKey !== undefined, joinable });
    if (joinable) {
      const how = security.identity ? "mutual TLS" : "no TLS";
      terminal.say(`API at ${url}/v1`, `Nodes join at ${formatAddress(ringAddress)} (${how})`);
    }
    if (local) {
      const node = { ...computeSettings(local), ...source, security, drainTimeoutMs };
      // Checking a GPU can take a minute, which a signal does not wait for.
      const devices = await Promise.race([devicesToLend(local.device), stopped.then(() => undefined)]);
      const settings = { count: local.nodes, node, ringAddress, open: joinable, onLog: nodeLogTo(terminal) };
      const started = devices && startLocalNodes(gateway, { ...settings, devices, named: local.device !== "auto" });
      nodes = started?.nodes;
      await Promise.race([started?.ready, stopped]);
    }
    const cause = await stopped;
    const drainMs = cause === "SIGINT" ? 0 : drainTimeoutMs;
    terminal.say(drainMs > 0 ? "Finishing the requests in progress, then stopping" : "Stopping");
    await gateway.drain(drainMs);
    // The gateway's own nodes end first, because one that is dismissed would be started again.
    await nodes?.close();
    if (cause === "stop") await gateway.dismissNodes();
  } finally {
    terminal.clearProgress();
    await Promise.all([gateway.close(), nodes?.close()]);
  }
}

export function serveCommand(): Command<[string[]], GatewayValues & LocalValues> {
  return withGroups(new Command("serve"), [countFlags, ...GATEWAY_GROUPS, deviceFlags, computeFlags])
    .description("run a gateway and its nodes on this machine")
    .argument("[models...]", MODELS_HELP)
    .action((models, values) => run(models, values, values));
}

export function gatewayCommand(): Command<[string[]], GatewayValues> {
  return withGroups(new Command("gateway"), GATEWAY_GROUPS)
    .description("run a gateway for nodes on other machines to join")
    .argument("[models...]", MODELS_HELP)
    .action((models, values) => run(models, values, undefined));
}
