// The devices that a node started here would lend, and how each runs a model.
import { DEFAULTS } from "../../local/defaults.js";
import { type Choice, findDevices } from "../../node/devices/choose.js";
import { fastestDevice } from "../../node/devices/fastest.js";
import { measureAlone, measureCpuFlops } from "../../node/devices/measure-alone.js";
import { CPU, type Device, formatDevice, type WantedDevices } from "../../shared/devices.js";
import { messageOf } from "../../shared/errors.js";
import { deviceRefusal } from "../../shared/model/device-support.js";
import type { IntroducedModel } from "../../shared/wire/introduced-model.js";
import { shapeOf } from "../model-facts.js";
import type { Finding } from "./finding.js";

const SETTINGS = { hangTimeoutMs: DEFAULTS.hangTimeoutMs };

export async function checkDevices(wanted: WantedDevices): Promise<{ found: Choice[]; findings: Finding[] }> {
  const topic = "device";
  try {
    const found: Choice[] = [];
    const findings: Finding[] = [];
    for (const choice of await findDevices(wanted)) {
      const flops = choice.flops ?? (await measureCpuFlops(SETTINGS));
      const text = `${formatDevice(choice.device)} (${choice.chip}), ${Math.round(flops / 1e9)} GFLOPS measured`;
      found.push({ ...choice, flops });
      findings.push({ verdict: "ok", topic, text });
    }
    const notes = found[0].passedOver.map((why): Finding => ({ verdict: "note", topic, text: `passed over ${why}` }));
    return { found, findings: [...findings, ...notes] };
  } catch (error) {
    const cure =
      wanted === "auto" || wanted.every(({ kind }) => kind === "cpu")
        ? "ONNX Runtime must load: it needs Linux with glibc, macOS on Apple silicon, or Windows; reinstall Ringlet on this machine"
        : "mend that, or use --device auto";
    return { found: [], findings: [{ verdict: "fail", topic, text: messageOf(error), cure }] };
  }
}

/** Also gives the device that would run the model. */
export async function checkSupport(
  served: IntroducedModel,
  found: readonly Choice[],
): Promise<{ device: Device; finding: Finding }> {
  const { model, quant } = served;
  const topic = "model";
  const about = `${model.manifest.name}, ${shapeOf(model, quant)}`;
  if (found.length > 1 && found.at(-1)?.device.kind === "cpu") {
    const { device, passedOver } = await fastestDevice(found, served, measureAlone(SETTINGS));
    const text = `${about}, runs on ${formatDevice(device)}; passed over ${passedOver.at(-1)}`;
    return { device, finding: { verdict: "ok", topic, text } };
  }
  const device = found.at(0)?.device ?? CPU;
  const cure = deviceRefusal(model, device);
  return { device, finding: { verdict: cure ? "fail" : "ok", topic, text: about, cure } };
}
