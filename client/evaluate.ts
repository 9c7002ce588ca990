// Loss and perplexity of a running ring, through SendExample.
import { invalid, messageOf, RingletError } from "../shared/errors.js";
import { type Loss, NodeServiceClient } from "../shared/generated/node_service.js";
import { type DescribeResponse, RingServiceClient } from "../shared/generated/ring_service.js";
import { GatewaySource } from "../shared/source/gateway.js";
import { sum } from "../shared/sum.js";
import { Tokenizer } from "../shared/text/tokenizer.js";
import { type Address, formatAddress } from "../shared/wire/address.js";
import { ask } from "../shared/wire/calls.js";
import { dial, type Security } from "../shared/wire/channel.js";
import { checkLink } from "../shared/wire/link-check.js";
import { intTensor } from "../shared/wire/tensor.js";

const ROWS_PER_CALL = 8;

export interface Evaluation {
  readonly model: string;
  readonly documents: number;
  /** Tokens predicted: all but each document's first. */
  readonly tokens: number;
  readonly window: number;
  /** Nats per token. */
  readonly loss: number;
  readonly perplexity: number;
}

async function totalLoss(client: NodeServiceClient, rows: readonly number[][]): Promise<number> {
  const lengths = rows.map((row) => row.length - 1);
  const shape = [rows.length, Math.max(...lengths)];
  const shifted = (by: number): number[] =>
    rows.flatMap((row) => Array.from({ length: shape[1] }, (_, i) => row[i + by] ?? 0));
  const request = {
    shard: undefined,
    example: intTensor(shifted(0), shape),
    target: intTensor(shifted(1), shape),
    length: intTensor(lengths, [rows.length]),
    train: false,
  };
  return (await ask<Loss>((done) => client.sendExample(request, done))).loss * sum(lengths);
}

/** Documents are cut into windows that each predict `window` tokens; a window's last token begins the next. */
export async function evaluate(
  documents: readonly string[],
  gateway: Address,
  security: Security,
  asked?: number,
): Promise<Evaluation> {
  await checkLink(gateway, security).catch((error) => {
    const hint = 'give its ring port with --join ("ringlet serve" opens one with --ring-port)';
    throw new RingletError(
      "unavailable",
      `cannot reach a gateway at ${formatAddress(gateway)}: ${messageOf(error)}; ${hint}`,
    );
  });
  const control = dial(RingServiceClient, gateway, security);
  const ring = await ask<DescribeResponse>((done) => control.describe({}, done)).finally(() => control.close());
  const window = asked ?? ring.contextTokens;
  if (window > ring.contextTokens)
    throw invalid(`--window ${window} is more than the ring's context of ${ring.contextTokens}`);
  const tokenizer = new Tokenizer(
    await GatewaySource.readText(ring.fingerprint, "tokenizer.json", ring.tokenizerBytes, gateway, security),
  );

  const rows: number[][] = [];
  for (const document of documents) {
    const ids = await tokenizer.encode(document, true);
    for (let start = 0; start < ids.length - 1; start += window) rows.push(ids.slice(start, start + window + 1));
  }
  if (rows.length === 0) throw invalid("there is nothing to score: a document needs at least two tokens");

  const client = dial(NodeServiceClient, gateway, security);
  let total = 0;
  try {
    for (let first = 0; first < rows.length; first += ROWS_PER_CALL)
      total += await totalLoss(client, rows.slice(first, first + ROWS_PER_CALL));
  } finally {
    client.close();
  }
  const tokens = sum(rows.map((row) => row.length - 1));
  return {
    model: ring.servedName,
    documents: documents.length,
    tokens,
    window,
    loss: total / tokens,
    perplexity: Math.exp(total / tokens),
  };
}
