// A node's answer to `Measure`: its speed on a model's layers, and its links to those that it could form a group with.
import { messageOf } from "../../shared/errors.js";
import type { LinkTimes, Measure, Measured } from "../../shared/generated/ring_service.js";
import { describeTimes } from "../../shared/layer-times.js";
import type { IntroducedModel } from "../../shared/wire/introduced-model.js";
import type { Host } from "../host.js";
import type { Uplink } from "./uplink.js";

/** After this, the peers that are left go untimed, so that the answer is not overdue. */
const LINKS_WITHIN_MS = 20_000;

export async function measure(
  { timer, options, hello, clock }: Host,
  uplink: Uplink,
  name: string,
  served: () => IntroducedModel,
  { model, spareBytes, peers, machineThreads }: Measure,
): Promise<Measured> {
  try {
    const times = await timer.measure(served(), spareBytes);
    options.onDevice(`${name} on ${hello.device}: ${describeTimes(times)}`);
    const ofMachine = machineThreads ? await timer.measure(served(), spareBytes, machineThreads) : undefined;
    const links: LinkTimes[] = [];
    const untilMs = clock.nowMs() + LINKS_WITHIN_MS;
    for (const peer of peers) {
      if (clock.nowMs() > untilMs) break;
      // A peer that does not answer is one to form no group with.
      await uplink.timeLink(peer, 4 * served().model.spec.hidden).then(
        (link) => links.push(link),
        () => {},
      );
    }
    return { model, times, links, machineDecodeMs: ofMachine?.decodeMs };
  } catch (error) {
    options.log(`could not measure ${hello.device} on ${name}, so its speed is estimated: ${messageOf(error)}`);
    return { model, links: [] };
  }
}
