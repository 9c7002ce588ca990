import { Command } from "@commander-js/extra-typings";
import { messageOf } from "../../shared/errors.js";
import { counted } from "../../shared/format.js";
import type { Address } from "../../shared/wire/address.js";
import { discover } from "../../shared/wire/discovery.js";
import type { Finding } from "../doctor/finding.js";
import { checkLinks } from "../doctor/links.js";
import { checkDevices, checkDisk, checkModel, checkSystem } from "../doctor/machine.js";
import {
  cacheFlags,
  defaultModel,
  deviceFlags,
  discoverFlags,
  listenAddressOf,
  MODEL_HELP,
  quantFlags,
  reachFlags,
  securityFlags,
  securityOf,
  sourceSettings,
  type ValuesOf,
  withGroups,
} from "../options.js";
import { Terminal } from "../terminal.js";

const GROUPS = [reachFlags, cacheFlags, discoverFlags, quantFlags, deviceFlags, securityFlags] as const;

async function findGateway(): Promise<Address | Finding> {
  const cure = "start the gateway with --discover on this network, or use --join HOST:PORT";
  const failed = (text: string): Finding => ({ verdict: "fail", topic: "link", text, cure });
  return discover(new AbortController().signal).then(
    ([first]) => first ?? failed("no gateway answers mDNS"),
    (error) => failed(`mDNS failed: ${messageOf(error)}`),
  );
}

async function* examine(reference: string, values: ValuesOf<typeof GROUPS>): AsyncGenerator<Finding> {
  const source = sourceSettings(values);
  const security = await securityOf(values);
  yield checkSystem();
  const { device, findings } = await checkDevices(values.device);
  yield* findings;
  const { model, finding } = await checkModel(reference, source);
  yield finding;
  yield await checkDisk(source.cacheDir, model, values.quant, device);

  const gateway = values.join ?? (values.discover && (await findGateway()));
  if (!gateway)
    yield { verdict: "note", topic: "link", text: "not checked; give --join HOST:PORT to check a ring's links" };
  else if ("verdict" in gateway) yield gateway;
  else yield* checkLinks({ gateway, security, advertise: values.advertise, listen: listenAddressOf(values, security) });
}

export function doctorCommand(): Command<[string]> {
  return withGroups(new Command("doctor"), GROUPS)
    .summary("find what is wrong, and say how to cure it")
    .description(
      "check this machine's devices, disk, way to the hub and links to a ring; give it the flags that its node has",
    )
    .argument("[model]", MODEL_HELP, defaultModel())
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
