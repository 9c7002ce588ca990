// The groups of flags that several commands take, and the settings that they stand for.
import { readFile } from "node:fs/promises";
import { resolve } from "node:path";
import { Command } from "@commander-js/extra-typings";
import { MAX_REPLICAS } from "../gateway/cluster/allocate.js";
import { MAX_NODES } from "../gateway/cluster/roster.js";
import { OBJECTIVES } from "../gateway/ring/requirements.js";
import { DEFAULTS } from "../local/defaults.js";
import type { RingNodeOptions } from "../node/cluster/ring-node.js";
import { hubSettings } from "../shared/checkpoint/hub-settings.js";
import type { SourceSettings } from "../shared/checkpoint/opened.js";
import { codeOf, invalid } from "../shared/errors.js";
import { decodeText } from "../shared/format.js";
import { KV_CHOICES, QUANTS } from "../shared/model/layout.js";
import { LOOPBACK } from "../shared/wire/address.js";
import type { Security } from "../shared/wire/channel.js";
import { deriveIdentity } from "../shared/wire/secret.js";
import {
  address,
  appendAdapter,
  appendHosts,
  appendOrigins,
  appendUnescaped,
  devices,
  flag,
  host,
  integer,
  type NamedAdapter,
  port,
  replicaCount,
  seconds,
  size,
  text,
  tokenCount,
} from "./flags.js";

/** Commander infers a command's values from its flags, so each group is declared as a command that never runs. */
type Group = Pick<Command, "options"> & { opts(): object };

export type ValuesOf<Groups extends readonly Group[]> = Groups extends readonly [
  infer First extends Group,
  ...infer Rest extends Group[],
]
  ? ReturnType<First["opts"]> & ValuesOf<Rest>
  : Record<never, never>;

export function withGroups<const Groups extends readonly Group[]>(
  command: Command,
  groups: Groups,
): Command<[], ValuesOf<Groups>>;
export function withGroups(command: Command, groups: readonly Group[]): Command {
  for (const { options } of groups) for (const option of options) command.addOption(option);
  return command;
}

export const cacheFlags = new Command().addOption(
  flag("--cache-dir <dir>", "where converted layers are kept").argParser(text).default(DEFAULTS.cacheDir),
);

export const MODEL_HELP =
  "a Hugging Face id (owner/name[:TAG][@revision]), a folder, a GGUF file or ollama:NAME (env: RINGLET_MODEL)";
export const defaultModel = (): string => process.env.RINGLET_MODEL || DEFAULTS.model;

export const urlFlags = new Command()
  .addOption(flag("--url <url>", "the gateway's API").argParser(text).default<string>(DEFAULTS.url))
  .addOption(flag("--api-key <key>", "its key, if it has one").argParser(text));

export const quantFlags = new Command()
  .optionsGroup("Model:")
  .addOption(
    flag("--quant <type>", "how weights are stored; auto keeps a quantised file's numbers, and rounds others to int8")
      .choices(QUANTS)
      .default(DEFAULTS.quant),
  );

export const contextFlags = new Command()
  .optionsGroup("Model:")
  .addOption(
    flag("--context <tokens>", "prompt plus reply (default: as much of the model's as fits)").argParser(tokenCount(2)),
  );

export const poolFlags = new Command()
  .optionsGroup("Model:")
  .addOption(flag("--kv-tokens <tokens>", "size of the KV pool (default: from memory)").argParser(tokenCount(2)))
  .addOption(flag("--kv-type <type>", "how a CPU holds KV; a GPU's is float16 (default: auto)").choices(KV_CHOICES));

const servedNameFlags = new Command()
  .optionsGroup("Model:")
  .addOption(flag("--served-name <name>", "the model's name in the API").argParser(text));

export const towerFlags = new Command()
  .optionsGroup("Model:")
  .addOption(flag("--no-pictures", "leave out the towers of models that see, to save memory and disk"));

export const MODEL_GROUPS = [quantFlags, contextFlags, poolFlags, towerFlags, servedNameFlags] as const;

export const catalogFlags = new Command()
  .optionsGroup("Model:")
  .addOption(flag("--config <file>", "a YAML file that lists models, each with its own settings").argParser(text))
  .addOption(
    flag("--replicas <n>", `copies of each model to place: 1 to ${MAX_REPLICAS}, or auto (default: 1)`).argParser(
      replicaCount,
    ),
  )
  .addOption(
    flag("--pin <model>", "never swap this model out; may be repeated")
      .argParser((name, earlier: string[]) => [...earlier, text(name)])
      .default<string[]>([], "none"),
  )
  .addOption(
    flag("--adapter <name=adapter>", "serve a PEFT LoRA adapter, a folder or an id, under this name; may be repeated")
      .argParser(appendAdapter)
      .default<NamedAdapter[]>([], "none"),
  )
  .addOption(
    flag("--draft <draft>", "a small model with the first one's tokenizer, to speed up a lone reply").argParser(text),
  )
  .addOption(flag("--state-dir <dir>", "remember loaded and unloaded models here, across restarts").argParser(text));

export const apiFlags = new Command()
  .optionsGroup("API:")
  .addOption(flag("--host <host>", "address of the API").argParser(host).default(LOOPBACK))
  .addOption(flag("--port <port>", "port of the API; 0 picks a free one").argParser(port).default(DEFAULTS.port))
  .addOption(flag("--chat-template <file>", "a Jinja template, in place of the model's own").argParser(text))
  .addOption(flag("--api-key <key>", "require this bearer token").argParser(text))
  .addOption(
    flag("--cors-origin <origins>", "web origins that may call the API, or *")
      .argParser(appendOrigins)
      .default<string[]>([], "none"),
  )
  .addOption(
    flag(
      "--picture-host <hosts>",
      "hosts that pictures may be fetched from, each with its port unless that is 80 or 443",
    )
      .argParser(appendHosts)
      .default<string[]>([], "none"),
  )
  .addOption(flag("--default-max-tokens <n>", "for requests that set no limit").argParser(tokenCount(1)))
  .addOption(
    flag("--default-stop <text>", "for requests that set no stop; may be repeated")
      .argParser(appendUnescaped)
      .default<string[]>([], "none"),
  )
  .addOption(
    flag("--default-completion-stop <text>", "the same, for /v1/completions alone")
      .argParser(appendUnescaped)
      .default<string[]>([], "none"),
  )
  .addOption(flag("--default-truncate", "cut long inputs to embed or classify, unless the request says not to"))
  .addOption(flag("--model-sampling", "for requests that set none, sample as the model's generation_config.json says"))
  .addOption(
    flag("--max-queue <n>", "requests that may wait; more get 503")
      .argParser(integer(1, 100_000))
      .default(DEFAULTS.maxQueued),
  );

export const objectiveFlags = new Command()
  .optionsGroup("Ring:")
  .addOption(
    flag("--optimize <goal>", "favour many streams, or the speed of one").choices(OBJECTIVES).default(OBJECTIVES[0]),
  )
  .addOption(
    flag(
      "--tensor-parallel <n>",
      "split each layer among this many CPU nodes (default: where it pays, for latency)",
    ).argParser(integer(1, 1024)),
  );

export const ringFlags = new Command()
  .optionsGroup("Ring:")
  .addOption(flag("--ring-port <port>", `port that nodes join (default: ${DEFAULTS.ringPort})`).argParser(port))
  .addOption(
    flag("--ring-host <host>", "address of that port (default: every interface, given a secret)").argParser(host),
  )
  .addOption(flag("--no-drafts", "turn speculative decoding off"))
  .addOption(flag("--min-nodes <n>", "nodes to wait for before the first plan").argParser(integer(1, MAX_NODES)))
  .addOption(
    flag("--min-nodes-timeout <seconds>", "how long to wait for --min-nodes after the last node joined")
      .argParser(seconds)
      .default(DEFAULTS.minNodesTimeoutMs / 1000),
  )
  .addOption(
    flag("--recovery-timeout <seconds>", "how long requests wait for a missing node")
      .argParser(seconds)
      .default(DEFAULTS.recoveryTimeoutMs / 1000),
  );

export const discoverFlags = new Command()
  .optionsGroup("Ring:")
  .addOption(flag("--discover", "meet over mDNS on the local network"));

export const drainFlags = new Command()
  .optionsGroup("Ring:")
  .addOption(
    flag("--drain-timeout <seconds>", "how long SIGTERM or a stop waits for work in progress")
      .argParser(seconds)
      .default(30),
  );

/** Where a node listens, and where others reach it. */
export const reachFlags = new Command()
  .addOption(flag("--join <host:port>", "the gateway's ring port").argParser(address(DEFAULTS.ringPort)))
  .addOption(
    flag("--host <host>", "address to listen on (default: loopback, unless the gateway is elsewhere)").argParser(host),
  )
  .addOption(flag("--port <port>", "port to listen on").argParser(port).default(0, "any free one"))
  .addOption(
    flag("--advertise <host[:port]>", "where others reach this node (default: as the gateway sees it)").argParser(
      address(0),
    ),
  );

export const securityFlags = new Command()
  .optionsGroup("Security:")
  .addOption(flag("--secret <secret>", 'shared by the whole ring, for mutual TLS; see "ringlet secret"'))
  .addOption(flag("--secret-file <file>", "a file that holds the secret").argParser(text))
  .addOption(flag("--insecure", "allow ring ports beyond loopback with no secret"));

export const deviceFlags = new Command().optionsGroup("Nodes:").addOption(
  flag("--device <device>", "auto, cpu, webgpu, cuda, cuda:N, or a list such as cuda:0,cuda:1,cpu")
    .argParser(devices)
    .default("auto" as const),
);

export const computeFlags = new Command()
  .optionsGroup("Nodes:")
  .addOption(
    flag("--threads <n>", "threads for each node (default: the cores, shared among local nodes)").argParser(
      integer(1, 1024),
    ),
  )
  .addOption(
    flag("--memory <size>", "most memory for each node's device, such as 8G (default: what is free)").argParser(size),
  )
  .addOption(flag("--no-prefetch", "do not fetch neighbours' layers ahead of need"))
  .addOption(
    flag("--hang-timeout <seconds>", "least time before a step counts as hung")
      .argParser(seconds)
      .default(DEFAULTS.hangTimeoutMs / 1000),
  )
  .addOption(
    flag("--direct-idle-timeout <seconds>", "when an idle direct call's sequence expires")
      .argParser(seconds)
      .default(DEFAULTS.directIdleMs / 1000),
  );

export function computeSettings(
  values: ValuesOf<[typeof computeFlags]>,
): Pick<RingNodeOptions, "threads" | "memoryBytes" | "prefetch" | "hangTimeoutMs" | "directIdleMs"> {
  const { threads, memory, prefetch, hangTimeout, directIdleTimeout } = values;
  return {
    threads,
    prefetch,
    memoryBytes: memory,
    hangTimeoutMs: 1000 * hangTimeout,
    directIdleMs: 1000 * directIdleTimeout,
  };
}

export function sourceSettings({ cacheDir }: ValuesOf<[typeof cacheFlags]>): SourceSettings {
  return { cacheDir: resolve(cacheDir), hub: hubSettings(process.env) };
}

export async function securityOf({
  secret,
  secretFile,
  insecure,
}: ValuesOf<[typeof securityFlags]>): Promise<Security> {
  // The path is left out of the message, in case the secret itself was given here by mistake.
  const stored =
    secret === undefined &&
    secretFile !== undefined &&
    (await readFile(secretFile).catch((error) => {
      throw invalid(`cannot read --secret-file (${codeOf(error)})`);
    }));
  const given = stored ? decodeText(stored) : secret;
  return {
    insecure: insecure ?? false,
    identity: given === undefined ? undefined : await deriveIdentity(given.trim()),
  };
}
