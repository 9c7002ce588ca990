import { RingServiceClient } from "../generated/ring_service.js";
import type { Address } from "../wire/address.js";
import { fromStatus, messagesOf } from "../wire/calls.js";
import { DOWNLOAD_OPTIONS, dial, type Security } from "../wire/channel.js";
import { type ByteSource, collect } from "./store.js";

/** Reads the model's files through the gateway. */
export class GatewaySource implements ByteSource {
  private readonly client: RingServiceClient;
  private readonly calls = new Set<{ cancel(): void }>();

  static async readText(
    fingerprint: string,
    name: string,
    bytes: number,
    gateway: Address,
    security: Security,
  ): Promise<string> {
    const source = new GatewaySource(fingerprint, gateway, security);
    return (await collect(source.read(name, 0, bytes)).finally(() => source.close())).toString();
  }

  constructor(
    private readonly fingerprint: string,
    gateway: Address,
    security: Security,
  ) {
    this.client = dial(RingServiceClient, gateway, security, DOWNLOAD_OPTIONS);
  }

  async *read(name: string, start: number, end: number): AsyncGenerator<Uint8Array> {
    const call = this.client.readFile({ fingerprint: this.fingerprint, name, start, end });
    this.calls.add(call.on("error", () => {}));
    let at = start;
    try {
      for await (const { data } of messagesOf(call)) {
        at += data.length;
        if (at > end) break;
        yield data;
      }
      if (at !== end) throw new Error(`the gateway sent ${at - start} bytes of ${name}, not ${end - start}`);
    } catch (error) {
      throw fromStatus(error);
    } finally {
      this.calls.delete(call);
      call.cancel();
    }
  }

  async close(): Promise<void> {
    for (const call of this.calls) call.cancel();
    this.client.close();
  }
}
