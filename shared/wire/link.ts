// The streams that steps and results travel on: one open call for each link, for as long as an epoch lasts.
import {
  type ExchangeFrame,
  NodeServiceClient,
  type Step,
  type StepResult,
  type Tensor,
} from "../generated/node_service.js";
import type { Address } from "./address.js";
import { fromStatus } from "./calls.js";
import { dial, type Security } from "./channel.js";

export interface Link<Message> {
  send(message: Message): void;
  /** After this, the link reports nothing. */
  close(): void;
}

export interface StepFrame {
  readonly step: Step;
  readonly tensor?: Tensor;
}

type OnBroken = (reason: string) => void;

interface OpenCall<Message> {
  write(message: Message): void;
  cancel(): void;
}

function openLink<Message>(
  client: NodeServiceClient,
  onBroken: OnBroken,
  start: (ended: (error?: unknown) => void) => OpenCall<Message>,
): Link<Message> {
  let open = true;
  function close(): void {
    if (!open) return;
    open = false;
    call.cancel();
    client.close();
  }
  const call = start((error) => {
    if (!open) return;
    close();
    onBroken(error ? fromStatus(error).message : "the peer closed the link");
  });
  return { close, send: (message) => void (open && call.write(message)) };
}

/** `client` makes other calls on the link's own connection. */
export function openStepLink(
  address: Address,
  security: Security,
  onBroken: OnBroken,
): Link<StepFrame> & { readonly client: NodeServiceClient } {
  const client = dial(NodeServiceClient, address, security);
  const link = openLink<StepFrame>(client, onBroken, (ended) => {
    const call = client.sendTensor();
    call
      .on("error", ended)
      .on("status", () => ended())
      .resume();
    return { cancel: () => call.cancel(), write: ({ step, tensor }) => call.write({ shard: undefined, tensor, step }) };
  });
  return { ...link, client };
}

/** Opens a call that sends nothing, so that its connection's pings tell when the peer can no longer be reached. */
export function watchLink(address: Address, security: Security, onBroken: OnBroken): Pick<Link<never>, "close"> {
  const client = dial(NodeServiceClient, address, security);
  return openLink<ExchangeFrame>(client, onBroken, (ended) =>
    client
      .exchange()
      .on("error", ended)
      .on("status", () => ended())
      .resume(),
  );
}

export function openResultLink(address: Address, security: Security, onBroken: OnBroken): Link<StepResult> {
  const client = dial(NodeServiceClient, address, security);
  return openLink(client, onBroken, (ended) => {
    const call = client.sendResult(ended);
    return {
      cancel: () => call.cancel(),
      write: (step) => call.write({ requestId: "", result: [], isFinished: false, step }),
    };
  });
}
