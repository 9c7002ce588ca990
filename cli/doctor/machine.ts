// Whether this machine can run a node: its system, its disk and its way to the model.
import { statfs } from "node:fs/promises";
import { machineBytes, usableCores } from "../../node/devices/resources.js";
import { listCache } from "../../node/weights/cache-catalog.js";
import { cacheRoot, withTemporaryFile } from "../../shared/cache-file.js";
import { HubStore } from "../../shared/checkpoint/hub.js";
import type { SourceSettings } from "../../shared/checkpoint/opened.js";
import { DEVICES, type Device } from "../../shared/devices.js";
import { messageOf } from "../../shared/errors.js";
import { counted, formatBytes, GIB } from "../../shared/format.js";
import { convertedBytes } from "../../shared/model/footprint.js";
import type { Model } from "../../shared/model/manifest.js";
import { sum } from "../../shared/sum.js";
import { VERSION } from "../../shared/version.js";
import type { IntroducedModel } from "../../shared/wire/introduced-model.js";
import type { Finding } from "./finding.js";

const LOW_DISK_BYTES = GIB;

export function checkSystem(): Finding {
  const { version, platform, arch } = process;
  const room = `${counted(usableCores(), "core")}, ${formatBytes(machineBytes())} of memory free`;
  return {
    verdict: "ok",
    topic: "system",
    text: `Ringlet ${VERSION}, Node.js ${version}, ${platform} ${arch}, ${room}`,
  };
}

/** A pinned model opens with no request, so the hub is asked for a byte of its weights. */
export async function checkHub({ manifest }: Model, source: SourceSettings, inRing: boolean): Promise<Finding> {
  const topic = "hub";
  const { name, hub, tensors } = manifest;
  if (!hub) return { verdict: "ok", topic, text: "not needed, as the model is on a disk" };
  if (source.hub.offline) return { verdict: "note", topic, text: "not tried, as HF_HUB_OFFLINE is set" };
  const store = new HubStore(hub.repo, hub.commit, source);
  try {
    if (await store.prefix(Object.values(tensors)[0].file, 1, { waitOutRateLimit: false }))
      return { verdict: "ok", topic, text: "the model's weights can be fetched" };
    const cure = `run "ringlet cache rm ${name}" where it is pinned, to move to the latest`;
    return { verdict: "fail", topic, text: `it no longer has commit ${hub.commit} of ${name}`, cure };
  } catch (error) {
    const cure = inRing
      ? "none is needed: this node would fetch its layers through the gateway"
      : "mend that, or serve the model from a folder";
    return { verdict: inRing ? "note" : "fail", topic, text: messageOf(error), cure };
  } finally {
    await store.close();
  }
}

export async function checkDisk(
  cacheDir: string,
  served: IntroducedModel | undefined,
  device: Device,
): Promise<Finding> {
  const topic = "disk";
  try {
    await withTemporaryFile(cacheRoot(cacheDir), (file) => file.close());
  } catch (error) {
    return { verdict: "fail", topic, text: messageOf(error), cure: "give --cache-dir a folder that you can write to" };
  }
  const { bavail, bsize } = await statfs(cacheDir);
  const freeBytes = bavail * bsize;
  const cached = await listCache(cacheDir);
  const text = `${formatBytes(freeBytes)} free at ${cacheDir}, which holds ${formatBytes(sum(cached.map(({ bytes }) => bytes)))}`;
  const cure = 'free some with "ringlet cache rm", or give --cache-dir a larger disk';
  const held = cached.find(({ id }) => id === served?.model.manifest.fingerprint);
  const { kernels } = DEVICES[device.kind];
  const neededBytes = served ? convertedBytes(served.model, { quant: served.quant, kernels }) - (held?.bytes ?? 0) : 0;
  // A node in a ring holds only its own layers, so this is no failure yet.
  if (neededBytes > freeBytes)
    return { verdict: "note", topic, text: `${text}; the whole model needs ${formatBytes(neededBytes)} more`, cure };
  return freeBytes < LOW_DISK_BYTES ? { verdict: "note", topic, text, cure } : { verdict: "ok", topic, text };
}
