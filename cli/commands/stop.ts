import { setTimeout as sleep } from "node:timers/promises";
import { Command } from "@commander-js/extra-typings";
import { z } from "zod";
import type { GatewayHttp } from "../../client/http.js";
import { codeOf, RingletError } from "../../shared/errors.js";
import { counted } from "../../shared/format.js";
import { urlFlags, withGroups } from "../options.js";
import { Terminal } from "../terminal.js";

const POLL_MS = 100;

/** How a connection fails once the gateway has ended. */
const GONE = ["ECONNREFUSED", "ECONNRESET", "EPIPE", "UND_ERR_SOCKET"];

/** Any answer but "draining" is from a new gateway or a proxy. The gateway bounds its drain, so polling needs no limit. */
async function isDraining(http: GatewayHttp): Promise<boolean> {
  try {
    await http.call("GET", "/health", z.unknown());
    return false;
  } catch (error) {
    if (!(error instanceof RingletError)) throw error;
    if (error.code !== "connection_failed") return error.code === "draining";
    if (GONE.includes(String(codeOf(error.cause)))) return false;
    throw new RingletError("unavailable", `the gateway began to stop, but may still be running: ${error.message}`);
  }
}

export function stopCommand(): Command {
  return withGroups(new Command("stop"), [urlFlags])
    .summary("drain a gateway, then end it and its nodes")
    .description("let the requests in progress finish, then end a gateway and every node that has joined it")
    .action(async ({ url, apiKey }) => {
      const terminal = new Terminal();
      const { GatewayHttp } = await import("../../client/http.js");
      const http = new GatewayHttp(url, apiKey);
      const { sequences } = await http.call("POST", "/stop", z.object({ sequences: z.number() }));
      if (sequences > 0) terminal.say(`Waiting for ${counted(sequences, "request")} to finish`);
      do await sleep(POLL_MS);
      while (await isDraining(http));
      terminal.say(`Stopped the ring at ${http.url}`);
    });
}
