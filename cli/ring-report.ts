// What a gateway tells the person who started it.

import type { RingView } from "../gateway/cluster/monitor.js";
import type { Gateway } from "../gateway/gateway.js";
import { formatLayers } from "../shared/model/layers.js";
import { type Terminal, table } from "./terminal.js";

function nodeRows({ nodes }: Pick<RingView, "nodes">): string[] {
  return table(
    nodes.map(({ id, layers, device, address, problem }) => [
      id,
      layers ? `layers ${formatLayers(layers)}` : "standby",
      device,
      address,
      problem ?? "",
    ]),
  );
}

function curlLine({ served }: Gateway, url: string, hasKey: boolean): string {
  const windows = process.platform === "win32";
  const key = hasKey ? ` -H "Authorization: Bearer ${windows ? "%RINGLET_API_KEY%" : "$RINGLET_API_KEY"}"` : "";
  const [route, body] =
    served.text.chatTemplate === undefined
      ? ["completions", { prompt: "Once upon a time" }]
      : ["chat/completions", { messages: [{ role: "user", content: "Why is the sky blue?" }] }];
  // A small model rambles at the API's default temperature of 1.
  const json = JSON.stringify({ ...body, temperature: 0, max_tokens: 100 });
  // cmd.exe has no single quotes.
  return `curl ${url}/v1/${route}${key} -d ${windows ? JSON.stringify(json) : `'${json}'`}`;
}

export function reportRing(gateway: Gateway, terminal: Terminal, url: string, hasKey: boolean): void {
  const { ring, served } = gateway;
  served.monitor.on("download", () => {
    const { doneBytes, totalBytes } = served.monitor.download;
    terminal.progress(doneBytes, totalBytes);
  });
  ring.on("live", ({ pages, pageTokens }) => {
    const sizes = `context ${served.text.contextTokens} tokens, KV pool ${pages * pageTokens} tokens`;
    terminal.say(`Serving ${served.name} (${sizes})`, ...nodeRows(served.monitor.view()));
  });
  ring.once("live", () =>
    terminal.say(
      "",
      `Ready at ${url}/v1`,
      "Try:",
      `  ${curlLine(gateway, url, hasKey)}`,
      `Watch the ring, and chat, at ${url}/`,
      "",
    ),
  );
}
