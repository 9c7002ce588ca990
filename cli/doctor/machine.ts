// Whether this machine can run a node: its devices, its disk and its way to the model.
import { statfs } from "node:fs/promises";
import { machineBytes, usableCores } from "../../node/resources.js";
import { listCache } from "../../node/weights/cache-catalog.js";
import { cacheRoot, withTemporaryFile } from "../../shared/cache-file.js";
import { CPU, DEVICES, type Device, formatDevice } from "../../shared/devices.js";
import { messageOf } from "../../shared/errors.js";
import { counted, formatBytes, GIB } from "../../shared/format.js";
import { layoutOf, type Storage } from "../../shared/model/layout.js";
import type { Model } from "../../shared/model/manifest.js";
import { unitsOf } from "../../shared/model/weights.js";
import { HubStore } from "../../shared/source/hub.js";
import { openModel, type SourceSettings } from "../../shared/source/open-model.js";
import { sum } from "../../shared/sum.js";
import { VERSION } from "../../shared/version.js";
import { pickDevice } from "../pick-device.js";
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

export async function checkDevices(wanted: Device | "auto"): Promise<{ device: Device; findings: Finding[] }> {
  const topic = "device";
  try {
    const { device, chip, flops, passedOver } = await pickDevice(wanted);
    const text = `${formatDevice(device)} (${chip}), ${Math.round(flops / 1e9)} GFLOPS measured`;
    const notes = passedOver.map((why): Finding => ({ verdict: "note", topic, text: `passed over ${why}` }));
    return { device, findings: [{ verdict: "ok", topic, text }, ...notes] };
  } catch (error) {
    const cure =
      wanted === "auto" || wanted.kind === "cpu"
        ? "ONNX Runtime must load: it needs Linux with glibc, macOS on Apple silicon, or Windows; reinstall Ringlet on this machine"
        : "mend that, or use --device auto";
    return { device: CPU, findings: [{ verdict: "fail", topic, text: messageOf(error), cure }] };
  }
}

/** A pinned model opens with no request, so the hub is asked for a byte of its weights as well. */
export async function checkModel(
  reference: string,
  source: SourceSettings,
): Promise<{ model?: Model; finding: Finding }> {
  let model: Model | undefined;
  try {
    const opened = await openModel(reference, source);
    await opened.close();
    model = opened;
    const { name, hub, tensors } = model.manifest;
    const about = `${name} is supported, and has ${model.spec.layers} layers`;
    if (!hub) return { model, finding: { verdict: "ok", topic: "model", text: about } };
    if (source.hub.offline)
      return {
        model,
        finding: { verdict: "note", topic: "hub", text: `${about}; HF_HUB_OFFLINE is set, so the hub was not tried` },
      };
    const store = new HubStore(hub.repo, hub.commit, source.hub, source.cacheDir);
    const found = await store.prefix(Object.values(tensors)[0].file, 1).finally(() => store.close());
    if (!found)
      throw new Error(
        `the hub no longer has the commit of ${name} that is pinned here; run "ringlet cache rm ${name}"`,
      );
    return { model, finding: { verdict: "ok", topic: "hub", text: `${about}; its weights can be fetched` } };
  } catch (error) {
    const cure = "a model folder needs no hub, and a node without one fetches its layers through the gateway";
    return { model, finding: { verdict: "fail", topic: "hub", text: messageOf(error), cure } };
  }
}

export async function checkDisk(
  cacheDir: string,
  model: Model | undefined,
  quant: Storage["quant"],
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
  const storage = { quant, kernels: DEVICES[device.kind].kernels };
  const units = model ? unitsOf(model.spec, { start: 0, end: model.spec.layers }) : [];
  const wholeBytes = model ? sum(units.map((unit) => layoutOf(model, unit, storage).bytes)) : 0;
  const neededBytes = wholeBytes - (cached.find(({ id }) => id === model?.manifest.fingerprint)?.bytes ?? 0);
  // A node in a ring holds only its own layers, so this is no failure yet.
  if (neededBytes > freeBytes)
    return { verdict: "note", topic, text: `${text}; the whole model needs ${formatBytes(neededBytes)} more`, cure };
  return freeBytes < LOW_DISK_BYTES ? { verdict: "note", topic, text, cure } : { verdict: "ok", topic, text };
}
