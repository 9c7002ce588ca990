import { Command, InvalidArgumentError } from "@commander-js/extra-typings";
import { MAX_NODES } from "../../gateway/cluster/roster.js";
import { machineBytes } from "../../node/devices/resources.js";
import { openModel } from "../../shared/checkpoint/open-model.js";
import { formatDevice, traitsOf } from "../../shared/devices.js";
import { formatBytes } from "../../shared/format.js";
import { capabilitiesOfModel } from "../../shared/model/capabilities.js";
import { chooseContext } from "../../shared/model/context.js";
import { convertedBytes, loadedBytes, sourceBytes } from "../../shared/model/footprint.js";
import { settledQuant } from "../../shared/model/layout.js";
import { withoutTower } from "../../shared/model/manifest.js";
import { unitsOf } from "../../shared/model/weights.js";
import { sum } from "../../shared/sum.js";
import { type Assumptions, USUAL } from "../assumed-pace.js";
import { describeHolding, groupingLines } from "../describe-groups.js";
import { decimal, device, flag, replicaCount, size } from "../flags.js";
import { type Forecast, forecast, type Machine } from "../forecast.js";
import { requantisedLines, shapeOf } from "../model-facts.js";
import {
  cacheFlags,
  contextFlags,
  defaultModel,
  MODEL_HELP,
  objectiveFlags,
  poolFlags,
  quantFlags,
  sourceSettings,
  towerFlags,
  withGroups,
} from "../options.js";
import { notice, Terminal, table } from "../terminal.js";

function machines(text: string): Machine[] {
  const entries = text.split(",").filter((entry) => entry.trim());
  if (entries.length < 1 || entries.length > MAX_NODES)
    throw new InvalidArgumentError(`Expected 1 to ${MAX_NODES} sizes, such as 8G,16G.`);
  return entries.map((entry) => {
    const [amount, ...name] = entry.split(":");
    const kind = device(name.join(":").trim() || "cpu");
    return { bytes: size(amount), device: kind === "auto" ? "cpu" : formatDevice(kind) };
  });
}

function splitTable({ nodes, replicas }: Forecast): string[] {
  const rows = nodes.map(({ machine, replica, device, layers, slice, planned_bytes, limit_bytes }) => [
    String(machine),
    device,
    layers ? describeHolding(layers, slice) : "none",
    `${layers ? formatBytes(planned_bytes) : "none"} of ${formatBytes(limit_bytes)}`,
    replicas > 1 ? String(replica ?? "none") : "",
  ]);
  return table([["MACHINE", "DEVICE", "LAYERS", "MEMORY", replicas > 1 ? "REPLICA" : ""], ...rows]);
}

function groupLines({ tensor_parallel: grouping }: Forecast, assumed: Assumptions): string[] {
  const { gigabytesPerSecond, gigabitsPerSecond, roundTripMs } = assumed;
  const links = `links of ${gigabitsPerSecond} Gbit/s with a round trip of ${roundTripMs} ms`;
  const basis = `That assumes ${gigabytesPerSecond} GB/s from memory (--memory-speed), and ${links} (--link-ms).`;
  return grouping ? [...groupingLines(grouping), basis] : [];
}

function linesOf(result: Forecast, assumed: Assumptions): string[] {
  const { fits, reason, context_tokens: contextTokens, kv_tokens, replicas, advice, nodes, max_context } = result;
  const pool = kv_tokens === undefined ? "no KV" : `a KV pool of ${replicas > 1 ? "at least " : ""}${kv_tokens}`;
  const verdict = fits
    ? [
        `${replicas > 1 ? `${replicas} replicas fit, each` : "It fits,"} with a context of ${contextTokens} tokens and ${pool}:`,
        ...splitTable(result),
        ...(nodes.length > 1 ? ["This split takes the machines to be equally fast; a ring measures them."] : []),
        ...groupLines(result, assumed),
        ...(advice ? [`Advice: ${advice}`] : []),
      ]
    : [`With a context of ${contextTokens} tokens, ${reason}`];
  const longest = Object.entries(max_context).map(([quant, tokens]) => [
    `--quant ${quant}`,
    tokens > 0 ? `--context ${tokens}` : "does not fit",
  ]);
  return [
    ...verdict,
    ...nodes.flatMap(({ machine, problem }) => (problem ? `Machine ${machine} cannot be used: ${problem}` : [])),
    "",
    `The longest context on these machines${replicas > 1 ? ", with one replica" : ""}:`,
    ...table(longest),
  ];
}

export function planCommand(): Command<[string]> {
  return withGroups(new Command("plan"), [cacheFlags, quantFlags, contextFlags, poolFlags, towerFlags, objectiveFlags])
    .summary("see whether a model fits your machines")
    .description(
      "work out whether a model fits some machines, and how, without downloading its weights; exits with 1 if not",
    )
    .argument("[model]", MODEL_HELP, defaultModel())
    .addOption(
      flag("--memory <sizes>", "each machine's free memory, such as 8G,16G,24G:cuda (default: this one's)").argParser(
        machines,
      ),
    )
    .addOption(flag("--replicas <n|auto>", "copies of the model to place").argParser(replicaCount).default(1))
    .addOption(
      flag("--memory-speed <GB/s>", "for tensor parallelism: how fast each machine reads weights")
        .argParser(decimal(0.1, 10_000))
        .default(USUAL.gigabytesPerSecond),
    )
    .addOption(
      flag("--link-ms <ms>", "for tensor parallelism: the round trip between two machines")
        .argParser(decimal(0, 10_000))
        .default(USUAL.roundTripMs),
    )
    .option("--json", "print the result as JSON")
    .action(async (reference, values) => {
      const {
        kvTokens,
        kvType,
        optimize,
        tensorParallel,
        memory = [{ bytes: machineBytes(), device: "cpu" }],
      } = values;
      const opened = await openModel(reference, { ...sourceSettings(values), log: notice });
      await opened.close();
      const model = values.pictures ? opened : withoutTower(opened);
      const quant = settledQuant(model, values.quant);
      const contextTokens = chooseContext(model.spec, values.context, kvTokens, {
        context: "--context",
        kvTokens: "--kv-tokens",
      });
      const assumed = { ...USUAL, gigabytesPerSecond: values.memorySpeed, roundTripMs: values.linkMs };
      const result = forecast(
        model,
        memory,
        {
          quant,
          contextTokens,
          growsContext: values.context === undefined,
          kvTokens,
          kvType,
          objective: optimize,
          tensorParallel,
        },
        values.replicas,
        assumed,
      );
      const { name, quantisation } = model.manifest;
      if (!result.fits) process.exitCode = 1;
      const devices = memory.map(({ device }) => device);
      const requantised = requantisedLines(model, quant, devices);
      const storage = { quant, kernels: traitsOf(devices[0]).kernels };
      const weightBytes = convertedBytes(model, storage);
      const heldBytes = sum(
        unitsOf(model.spec, { start: 0, end: model.spec.layers }).map((unit) => loadedBytes(model, unit, storage)),
      );
      const fileBytes = sourceBytes(model);
      const about = {
        model: name,
        capabilities: capabilitiesOfModel(model.spec),
        quant,
        quantisation,
        requantised,
        download_bytes: fileBytes,
        converted_bytes: weightBytes,
        loaded_bytes: heldBytes,
      };
      if (values.json) return console.log(JSON.stringify({ ...about, ...result }));
      const sizes = `Its weights are ${formatBytes(fileBytes)} to fetch, ${formatBytes(weightBytes)} once converted, and ${formatBytes(heldBytes)} in memory on ${devices[0]}`;
      new Terminal().say(`${name}: ${shapeOf(model, quant)}`, sizes, ...requantised, ...linesOf(result, assumed));
    });
}
