// `ringlet serve` and `ringlet gateway`: the same gateway, with and without nodes of its own.

import { EventEmitter, once } from "node:events";
import { readFile } from "node:fs/promises";
import { Command } from "@commander-js/extra-typings";
import { DEFAULTS } from "../../local/defaults.js";
import type { LocalNodes } from "../../local/nodes.js";
import { checkNodeCount, startLocalNodes } from "../../local/ring.js";
import { openModel } from "../../shared/checkpoint/open-model.js";
import { invalid, messageOf } from "../../shared/errors.js";
import {
  type Address,
  ALL_INTERFACES,
  formatAddress,
  isLoopback,
  LOOPBACK,
  localAddress,
} from "../../shared/wire/address.js";
import { checkExposure, type Security } from "../../shared/wire/channel.js";
import { flag, integer } from "../flags.js";
import { logFlags, openLog } from "../log.js";
import {
  apiFlags,
  cacheFlags,
  computeFlags,
  computeSettings,
  defaultModel,
  deviceFlags,
  discoverFlags,
  drainFlags,
  MODEL_GROUPS,
  MODEL_HELP,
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
import { decodeUserText } from "../user-text.js";

const GATEWAY_GROUPS = [
  cacheFlags,
  ...MODEL_GROUPS,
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

async function readTemplate(file: string): Promise<string> {
  const { Template } = await import("@huggingface/jinja");
  try {
    // Jinja reads any line end as LF, and drops the one that ends the file.
    const source = decodeUserText(await readFile(file), "it");
    if (!new Template(source).format().includes("messages")) throw new Error("it never mentions the messages");
    return source;
  } catch (error) {
    throw invalid(`cannot use --chat-template ${file}: ${messageOf(error)}`);
  }
}

async function run(reference: string, values: GatewayValues, local: LocalValues | undefined): Promise<void> {
  const { terminal, logger } = openLog(values);
  const security = await securityOf(values);
  const asked = [
    values.ringPort,
    values.ringHost,
    values.minNodes,
    values.discover,
    values.insecure,
    security.identity,
  ];
  const joinable = !local || asked.some((value) => value !== undefined);
  const wanted = ringAddressOf(values, security, joinable);
  checkExposure(wanted.host, security);
  if (values.discover && isLoopback(wanted.host))
    throw invalid("--discover needs a --ring-host that other machines can reach");

  const chatTemplate = values.chatTemplate && (await readTemplate(values.chatTemplate));
  const source = sourceSettings(values);
  terminal.say(`Opening ${reference}`);
  // Loaded here, so that other commands start without Fastify and the tokenizer.
  const [{ Gateway }, model] = await Promise.all([
    import("../../gateway/gateway.js"),
    openModel(reference, { ...source, log: (message) => terminal.warn(message) }),
  ]);
  if (local) checkNodeCount(local.nodes, model.spec);
  const requests = new EventEmitter<{ stop: [] }>();
  const gateway = new Gateway(model, {
    ...values,
    logger,
    onStop: () => requests.emit("stop"),
    security,
    chatTemplate,
    contextTokens: values.context,
    objective: values.optimize,
    minNodes: Math.max(values.minNodes ?? 1, local?.nodes ?? 1),
    minNodesTimeoutMs: 1000 * values.minNodesTimeout,
    maxQueued: values.maxQueue,
    recoveryTimeoutMs: 1000 * values.recoveryTimeout,
    corsOrigins: values.corsOrigin,
    defaults: {
      maxTokens: values.defaultMaxTokens,
      stop: values.defaultStop,
      completionStop: values.defaultCompletionStop,
      modelSampling: values.modelSampling,
    },
  });

  const stopped = Promise.race([stopSignal(), once(requests, "stop").then(() => "stop" as const)]);
  let nodes: LocalNodes | undefined;
  try {
    const url = `http://${formatAddress(localAddress(await gateway.listenForClients(values)))}`;
    const ringAddress = await gateway.listenForNodes(wanted);
    if (values.discover) gateway.announce(ringAddress.port);
    reportRing(gateway, terminal, url, values.apiKey !== undefined);
    // A private ring's start either works or ends in one line; the steps on the way are noise.
    let verbose = joinable;
    gateway.served.monitor.on("event", ({ kind, text }) => {
      if (verbose && kind !== "ready") terminal[kind === "fault" ? "warn" : "say"](text);
    });
    gateway.ring.once("live", () => (verbose = true));
    if (joinable) {
      const how = security.identity ? "mutual TLS" : "no TLS";
      terminal.say(`API at ${url}/v1`, `Nodes join at ${formatAddress(ringAddress)} (${how})`);
    }
    if (local) {
      const node = { ...computeSettings(local), ...source, security };
      const onLog = (name: string, message: string, trouble: boolean): void =>
        terminal[trouble ? "warn" : "say"](`${name}: ${message}`);
      const started = startLocalNodes(gateway.ring, { count: local.nodes, node, ringAddress, open: joinable, onLog });
      nodes = started.nodes;
      await Promise.race([started.ready, stopped]);
    }
    const cause = await stopped;
    const drainMs = cause === "SIGINT" ? 0 : 1000 * values.drainTimeout;
    terminal.say(drainMs > 0 ? "Finishing the requests in progress, then stopping" : "Stopping");
    await gateway.drain(drainMs);
    // Its own nodes go first, or they would be started again when dismissed.
    await nodes?.close();
    if (cause === "stop") await gateway.dismissNodes();
  } finally {
    terminal.clearProgress();
    await Promise.all([gateway.close(), nodes?.close()]);
  }
}

export function serveCommand(): Command<[string]> {
  return withGroups(new Command("serve"), [countFlags, ...GATEWAY_GROUPS, deviceFlags, computeFlags])
    .description("run a gateway and its nodes on this machine")
    .argument("[model]", MODEL_HELP, defaultModel())
    .action((model, values) => run(model, values, values));
}

export function gatewayCommand(): Command<[string]> {
  return withGroups(new Command("gateway"), GATEWAY_GROUPS)
    .description("run a gateway for nodes on other machines to join")
    .argument("[model]", MODEL_HELP, defaultModel())
    .action((model, values) => run(model, values, undefined));
}
