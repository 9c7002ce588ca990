// `ringlet health`: an exit status for container health checks, whose own gRPC probes cannot speak mutual TLS.
import { Command } from "@commander-js/extra-typings";
import { DEFAULTS } from "../../local/defaults.js";
import { messageOf, RingletError } from "../../shared/errors.js";
import { type Address, formatAddress } from "../../shared/wire/address.js";
import { checkLink } from "../../shared/wire/link-check.js";
import { address, flag } from "../flags.js";
import { securityFlags, securityOf, withGroups } from "../options.js";
import { Terminal } from "../terminal.js";

export function healthCommand(): Command<[Address]> {
  return withGroups(new Command("health"), [securityFlags])
    .description("exit with 0 if a gateway's ring can serve, or a node can compute")
    .argument("<host:port>", "a gateway's ring port, or a node's port", address(DEFAULTS.ringPort))
    .addOption(flag("--alive", "ask only that it answers, as a gateway with no nodes does"))
    .action(async (target, values) => {
      const where = formatAddress(target);
      const { isHealthy } = await checkLink(target, await securityOf(values)).catch((error) => {
        throw new RingletError("unavailable", `cannot reach ${where}: ${messageOf(error)}`);
      });
      if (!isHealthy && !values.alive) throw new RingletError("unavailable", `${where} answers, but cannot serve`);
      new Terminal().say(`${where} is ${isHealthy ? "healthy" : "alive"}`);
    });
}
