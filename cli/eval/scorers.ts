// The two ways to have a running ring score tokens: SendExample on its ring port, and echoed prompts on its API.
import { z } from "zod";
import { GatewayHttp } from "../../client/http.js";
import { readModelCard } from "../../client/models.js";
import { GatewaySource } from "../../shared/checkpoint/gateway.js";
import { invalid, messageOf, RingletError } from "../../shared/errors.js";
import { type Loss, NodeServiceClient, Shard } from "../../shared/generated/node_service.js";
import { type DescribeResponse, RingServiceClient } from "../../shared/generated/ring_service.js";
import { capabilitiesOfModel } from "../../shared/model/capabilities.js";
import { sum } from "../../shared/sum.js";
import { Tokenizer } from "../../shared/text/tokenizer.js";
import { type Address, formatAddress } from "../../shared/wire/address.js";
import { ask } from "../../shared/wire/calls.js";
import { dial, type Security } from "../../shared/wire/channel.js";
import { servedBy } from "../../shared/wire/introduced-model.js";
import { checkLink } from "../../shared/wire/link-check.js";
import { intTensor } from "../../shared/wire/tensor.js";
import { purposeOf } from "../model-facts.js";

export interface Scorer {
  readonly model: string;
  /** The most tokens that one row may predict. */
  readonly maxWindow: number;
  encode(text: string): Promise<number[]>;
  /** In nats, over every token but each row's first. */
  totalLoss(rows: readonly number[][]): Promise<number>;
  close(): Promise<void>;
}

async function exampleLoss(client: NodeServiceClient, modelId: string, rows: readonly number[][]): Promise<number> {
  const lengths = rows.map((row) => row.length - 1);
  const shape = [rows.length, Math.max(...lengths)];
  const shifted = (by: number): number[] =>
    rows.flatMap((row) => Array.from({ length: shape[1] }, (_, i) => row[i + by] ?? 0));
  const request = {
    shard: Shard.create({ modelId }),
    example: intTensor(shifted(0), shape),
    target: intTensor(shifted(1), shape),
    length: intTensor(lengths, [rows.length]),
    train: false,
  };
  return (await ask<Loss>((done) => client.sendExample(request, done))).loss * sum(lengths);
}

function notAGenerator(name: string, capabilities: readonly string[]): RingletError {
  const message = `${name} is ${purposeOf(capabilities)}, so it has no loss; name a model that generates with --model`;
  return invalid(message, { code: "wrong_task" });
}

export async function ringScorer(gateway: Address, security: Security, model = ""): Promise<Scorer> {
  await checkLink(gateway, security).catch((error) => {
    const hint = "give its ring port with --join, or its API with --url";
    throw new RingletError(
      "unavailable",
      `cannot reach a gateway at ${formatAddress(gateway)}: ${messageOf(error)}; ${hint}`,
    );
  });
  const control = dial(RingServiceClient, gateway, security);
  const ring = await ask<DescribeResponse>((done) => control.describe({ model }, done)).finally(() => control.close());
  const { spec } = servedBy(ring).model;
  if (spec.purpose) throw notAGenerator(ring.servedName, capabilitiesOfModel(spec));
  const tokenizer = new Tokenizer(
    await GatewaySource.readText(ring.fingerprint, "tokenizer.json", ring.tokenizerBytes, gateway, security),
  );
  const client = dial(NodeServiceClient, gateway, security);
  return {
    model: ring.servedName,
    maxWindow: ring.contextTokens,
    encode: (text) => tokenizer.encode(text, true),
    totalLoss: (rows) => exampleLoss(client, model || ring.servedName, rows),
    close: async () => client.close(),
  };
}

const tokensSchema = z.object({ tokens: z.array(z.number()) });
const scoresSchema = z.object({
  choices: z.array(z.object({ logprobs: z.object({ token_logprobs: z.array(z.number().nullable()) }) })),
});

async function echoLoss(http: GatewayHttp, model: string, rows: readonly number[][]): Promise<number> {
  // Streamed, so that the gateway's keep-alives tell a slow ring from a lost one.
  const body = { model, prompt: rows, echo: true, logprobs: 0, max_tokens: 0, stream: true };
  let total = 0;
  for await (const { choices } of http.events("/v1/completions", body, scoresSchema, new AbortController().signal)) {
    total -= sum(choices.flatMap(({ logprobs }) => logprobs.token_logprobs).map((logprob) => logprob ?? 0));
  }
  return total;
}

export async function apiScorer(url: string, apiKey: string | undefined, model: string | undefined): Promise<Scorer> {
  const http = new GatewayHttp(url, apiKey);
  const { id, state, reason, max_model_len, capabilities } = await readModelCard(http, { model });
  if (max_model_len === undefined) throw new RingletError("unavailable", `${id} is not open yet: ${reason ?? state}`);
  if (capabilities && !capabilities.includes("completion")) throw notAGenerator(id, capabilities);
  return {
    model: id,
    // The last token is only predicted, but in a prompt it takes a place in the context.
    maxWindow: max_model_len - 1,
    encode: async (prompt) => (await http.post("/tokenize", { model: id, prompt }, tokensSchema)).tokens,
    totalLoss: (rows) => echoLoss(http, id, rows),
    close: () => http.close(),
  };
}
