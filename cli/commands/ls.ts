import { Command } from "@commander-js/extra-typings";
import { readModelCards } from "../../client/models.js";
import { formatBytes } from "../../shared/format.js";
import { type ModelCard, quantOf } from "../../shared/model-view.js";
import { urlFlags, withGroups } from "../options.js";
import { Terminal, table } from "../terminal.js";

const HEADINGS = ["NAME", "STATE", "QUANT", "CONTEXT", "REPLICAS", "CAPABILITIES", ""];

function notesOf({ id, root, parent, aliases, pinned, download, reason }: ModelCard, isDefault: boolean): string[] {
  return [
    ...(isDefault ? ["default"] : []),
    ...(parent ? [`adapter of ${parent}`] : []),
    ...(pinned ? ["pinned"] : []),
    ...(root !== undefined && root !== id ? [`from ${root}`] : []),
    ...(aliases.length > 0 ? [`also ${aliases.join(", ")}`] : []),
    ...(download ? [`fetched ${formatBytes(download.done_bytes)} of ${formatBytes(download.total_bytes)}`] : []),
    ...(reason ? [reason] : []),
  ];
}

function rowOf(card: ModelCard, index: number): string[] {
  const { id, state, max_model_len, replicas, capabilities } = card;
  return [
    id,
    state,
    quantOf(card) ?? "-",
    String(max_model_len ?? "-"),
    replicas ? `${replicas.ready} of ${replicas.wanted}` : "-",
    capabilities?.join(",") ?? "-",
    notesOf(card, index === 0).join("; "),
  ];
}

export function lsCommand(): Command {
  return withGroups(new Command("ls"), [urlFlags])
    .description("list a running gateway's models")
    .option("--json", "print them as JSON")
    .action(async ({ url, apiKey, json }) => {
      const { GatewayHttp } = await import("../../client/http.js");
      const cards = await readModelCards(new GatewayHttp(url, apiKey));
      if (json) console.log(JSON.stringify({ data: cards }));
      else new Terminal().say(...table([HEADINGS, ...cards.map(rowOf)]));
    });
}
