// `ringlet load` and `ringlet unload`, which change what a running gateway serves.
import { Command, Option } from "@commander-js/extra-typings";
import { z } from "zod";
import type { GatewayHttp } from "../../client/http.js";
import { cardNamed, readModelCards } from "../../client/models.js";
import { resolveReference } from "../../gateway/models/reference.js";
import { codeOf, RingletError } from "../../shared/errors.js";
import { KV_CHOICES, QUANTS } from "../../shared/model/layout.js";
import { type ModelCard, modelCard } from "../../shared/model-view.js";
import { replicaCount, text, tokenCount } from "../flags.js";
import { titleOf } from "../model-facts.js";
import { urlFlags, withGroups } from "../options.js";
import { abortOnStop } from "../signals.js";
import { Terminal } from "../terminal.js";

const unloadedSchema = z.object({ id: z.string(), state: z.literal("unloaded") });

/** The caller has already listed the models, so a missing route does not mean a wrong URL. */
function explain(error: unknown, { url }: GatewayHttp): never {
  if (codeOf(error) !== "unknown_url") throw error;
  throw new RingletError("unsupported", `the gateway at ${url} is too old to load and unload models; upgrade it`);
}

/** Shows each change of state and the download, and returns the last card. */
async function follow(cards: AsyncIterable<ModelCard>, terminal: Terminal): Promise<ModelCard> {
  let last: ModelCard | undefined;
  try {
    for await (const card of cards) {
      const { id, state, reason, download } = card;
      // While a model loads, its reason changes with every node that finishes.
      const isNews = state !== last?.state || (state === "waiting" && reason !== last.reason);
      if (isNews && state !== "ready") terminal.say(`${id}: ${state}${reason ? `; ${reason}` : ""}`);
      if (download) terminal.progress(download.done_bytes, download.total_bytes);
      last = card;
    }
  } finally {
    terminal.clearProgress();
  }
  if (last?.state !== "ready")
    throw new RingletError("failed", "the gateway ended the load before the model was ready");
  return last;
}

/** What the load did to the other models, which their users will notice. */
function displaced(before: readonly ModelCard[], after: readonly ModelCard[]): string[] {
  return after
    .filter(({ id, state }) => ["swapped", "waiting"].includes(state) && cardNamed(before, id)?.state !== state)
    .map(({ id, state, reason }) => `${id} is now ${state}${reason ? `: ${reason}` : ""}`);
}

export function loadCommand(): Command<[string]> {
  // These flags have no variables: RINGLET_NAME is a node's, and the others would repeat the gateway's own.
  return withGroups(new Command("load"), [urlFlags])
    .summary("add a model to a running gateway")
    .description("add a model or a PEFT LoRA adapter to a running gateway, and wait until it serves")
    .argument("<model>", "a Hugging Face id, optionally with @revision, or a folder on the gateway's machine", text)
    .addOption(new Option("--name <name>", "its name in the API (default: the id or folder name)").argParser(text))
    .addOption(new Option("--base <name>", "an adapter's model (default: the one that it names)").argParser(text))
    .addOption(
      new Option("--draft <draft>", "a small model with the same tokenizer, to speed up a lone reply").argParser(text),
    )
    .addOption(new Option("--quant <type>", "how weights are stored (default: the gateway's)").choices(QUANTS))
    .addOption(new Option("--kv-type <type>", "how a CPU holds KV (default: the gateway's)").choices(KV_CHOICES))
    .addOption(new Option("--context <tokens>", "prompt plus reply").argParser(tokenCount(2)))
    .addOption(new Option("--replicas <n|auto>", "copies of it to run side by side").argParser(replicaCount))
    .option("--no-pictures", "serve a model that sees without its tower, to save memory")
    .option("--pin", "never swap it out for another model")
    .option("--json", "print the loaded model as JSON, and progress to standard error")
    .action(async (reference, values) => {
      const { url, apiKey, name, base, draft, quant, kvType, context, replicas, pictures, pin, json } = values;
      const { GatewayHttp, NO_TIMEOUT } = await import("../../client/http.js");
      const http = new GatewayHttp(url, apiKey);
      const before = await readModelCards(http);

      const signal = abortOnStop('interrupted; the gateway goes on loading, and "ringlet unload" cancels that');
      const terminal = new Terminal(json ? process.stderr : process.stdout);
      const body = {
        model: resolveReference(reference, "."),
        name,
        base,
        draft: draft && resolveReference(draft, "."),
        quant,
        kv_type: kvType,
        context,
        replicas,
        // Without the flag, the gateway's own setting applies.
        pictures: pictures ? undefined : false,
        pinned: pin,
        stream: true,
      };
      const cards = http.events("/models/load", body, modelCard, signal, NO_TIMEOUT);
      const card = await follow(cards, terminal).catch((error) => explain(error, http));
      if (json) console.log(JSON.stringify(card));
      else terminal.say(`Loaded ${titleOf(card)}`);
      if (card.advice) terminal.say(`Advice: ${card.advice}`);
      terminal.say(...displaced(before, await readModelCards(http)));
    });
}

export function unloadCommand(): Command<[string]> {
  return withGroups(new Command("unload"), [urlFlags])
    .summary("remove a model from a running gateway")
    .description("let a model's requests in progress finish, then remove it from a running gateway")
    .argument("<name>", 'its name or an alias, as "ringlet ls" shows', text)
    .option("--json", "print the result as JSON")
    .action(async (model, { url, apiKey, json }) => {
      const { GatewayHttp, NO_TIMEOUT } = await import("../../client/http.js");
      const http = new GatewayHttp(url, apiKey);
      const terminal = new Terminal(json ? process.stderr : process.stdout);
      const cards = await readModelCards(http);
      if (cards.length > 1 && cardNamed(cards, model))
        terminal.say(`Unloading ${model} once its requests have finished`);
      const result = await http
        .post("/models/unload", { model }, unloadedSchema, NO_TIMEOUT)
        .catch((error) => explain(error, http));
      if (json) console.log(JSON.stringify(result));
      else terminal.say(`Unloaded ${result.id}`);
    });
}
