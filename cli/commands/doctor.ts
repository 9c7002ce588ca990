import { Command } from "@commander-js/extra-typings";
import { openModel } from "../../shared/checkpoint/open-model.js";
import { CPU } from "../../shared/devices.js";
import { messageOf } from "../../shared/errors.js";
import { counted } from "../../shared/format.js";
import type { Address } from "../../shared/wire/address.js";
import { discover } from "../../shared/wire/discovery.js";
import type { IntroducedModel } from "../../shared/wire/introduced-model.js";
import { checkCuda } from "../doctor/cuda.js";
import { checkDevices, checkSupport } from "../doctor/devices.js";
import type { Finding } from "../doctor/finding.js";
import { checkLinks } from "../doctor/links.js";
import { checkDisk, checkHub, checkSystem } from "../doctor/machine.js";
import { listenAddressOf } from "../listen-address.js";
import {
  cacheFlags,
  defaultModel,
  deviceFlags,
  discoverFlags,
  MODEL_HELP,
  quantFlags,
  reachFlags,
  securityFlags,
  securityOf,
  sourceSettings,
  type ValuesOf,
  withGroups,
} from "../options.js";
import { notice, Terminal } from "../terminal.js";

const GROUPS = [reachFlags, cacheFlags, discoverFlags, quantFlags, deviceFlags, securityFlags] as const;

type Values = ValuesOf<typeof GROUPS>;

async function findGateway(): Promise<Address | Finding> {
  const cure = "start the gateway with --discover on this network, or use --join HOST:PORT";
  const failed = (text: string): Finding => ({ verdict: "fail", topic: "link", text, cure });
  return discover(new AbortController().signal).then(
    ([first]) => first ?? failed("no gateway answers mDNS"),
    (error) => failed(`mDNS failed: ${messageOf(error)}`),
  );
}

async function* examineRing(
  model: string | undefined,
  values: Values,
): AsyncGenerator<Finding, IntroducedModel | undefined> {
  const security = await securityOf(values);
  const gateway = values.join ?? (values.discover && (await findGateway()));
  if (!gateway)
    yield { verdict: "note", topic: "link", text: "not checked; give --join HOST:PORT to check a ring's links" };
  else if ("verdict" in gateway) yield gateway;
  else {
    const listen = await listenAddressOf(values, security);
    return yield* checkLinks({ gateway, security, listen, advertise: values.advertise, model });
  }
  return undefined;
}

async function* open(reference: string, values: Values): AsyncGenerator<Finding, IntroducedModel | undefined> {
  try {
    const model = await openModel(reference, { ...sourceSettings(values), log: notice });
    await model.close();
    return { model, quant: values.quant };
  } catch (error) {
    const cure = "mend that, or name another model; docs/models.md lists what is supported";
    yield { verdict: "fail", topic: "model", text: messageOf(error), cure };
    return undefined;
  }
}

async function* examine(reference: string | undefined, values: Values): AsyncGenerator<Finding> {
  const source = sourceSettings(values);
  yield checkSystem();
  const { found, findings } = await checkDevices(values.device);
  yield* findings;
  yield* await checkCuda(values.device);
  const ring = yield* examineRing(reference, values);
  const served = ring ?? (yield* open(reference ?? defaultModel(), values));
  const support = served && (await checkSupport(served, found));
  if (support) yield support.finding;
  if (served) yield await checkHub(served.model, source, ring !== undefined);
  yield await checkDisk(source.cacheDir, served, support?.device ?? CPU);
}

export function doctorCommand(): Command<[string | undefined]> {
  return withGroups(new Command("doctor"), GROUPS)
    .summary("find what is wrong, and say how to cure it")
    .description(
      "check this machine's devices, disk, way to the hub and links to a ring; give these flags the values that its node has",
    )
    .argument("[model]", `${MODEL_HELP}; with a ring, the name of one of its models`)
    .action(async (reference, values) => {
      const terminal = new Terminal();
      const cures = new Set<string>();
      let failures = 0;
      for await (const { verdict, topic, text, cure } of examine(reference, values)) {
        if (verdict === "fail") failures++;
        terminal.say(`${(verdict === "fail" ? "FAIL" : verdict).padEnd(6)}${topic.padEnd(8)}${text}`);
        if (!cure) continue;
        terminal.say(`${"".padEnd(14)}Cure: ${cures.has(cure) ? "as above" : cure}`);
        cures.add(cure);
      }
      terminal.say("", failures > 0 ? `${counted(failures, "check")} failed` : "No check failed");
      if (failures > 0) process.exitCode = 1;
    });
}
