import { Command } from "@commander-js/extra-typings";
import { DEFAULTS } from "../../local/defaults.js";
import { pickDevice } from "../../node/devices/pick.js";
import { usableCores } from "../../node/devices/resources.js";
import { removeReplaced, withKeptUnits } from "../../node/weights/kept-units.js";
import type { LayerCache } from "../../node/weights/layer-cache.js";
import { LayerFetcher } from "../../node/weights/layer-fetcher.js";
import { openModel } from "../../shared/checkpoint/open-model.js";
import { DEVICES } from "../../shared/devices.js";
import { invalid } from "../../shared/errors.js";
import { deviceRefusal } from "../../shared/model/device-support.js";
import { checkLayers, formatLayers } from "../../shared/model/layers.js";
import { settledQuant } from "../../shared/model/layout.js";
import { withoutTower } from "../../shared/model/manifest.js";
import { unitsOf } from "../../shared/model/weights.js";
import { quantOf } from "../../shared/model-view.js";
import { flag, layerRange } from "../flags.js";
import { requantisedLines } from "../model-facts.js";
import {
  cacheFlags,
  defaultModel,
  deviceFlags,
  MODEL_HELP,
  quantFlags,
  sourceSettings,
  towerFlags,
  withGroups,
} from "../options.js";
import { abortOnStop } from "../signals.js";
import { Terminal } from "../terminal.js";

export function pullCommand(): Command<[string]> {
  return withGroups(new Command("pull"), [cacheFlags, quantFlags, towerFlags, deviceFlags])
    .summary("download and convert a model ahead of need")
    .description("download a model and convert it for this machine's device, so that serving it needs no network")
    .argument("[model]", MODEL_HELP, defaultModel())
    .addOption(flag("--layers <first-last>", "only these layers, both ends included").argParser(layerRange))
    .option("--upgrade", "also bring what an earlier release cached up to date; stop its nodes first")
    .action(async (reference, values) => {
      const terminal = new Terminal();
      const { cacheDir, hub } = sourceSettings(values);
      terminal.say(`Opening ${reference}`);
      const opened = await openModel(reference, {
        cacheDir,
        hub,
        upgrade: values.upgrade,
        log: (message) => terminal.warn(message),
      });
      await opened.close();
      const { spec, manifest } = values.pictures ? opened : withoutTower(opened);
      const layers = checkLayers(values.layers, spec.layers, "--layers");
      const { device: wanted } = values;
      const quant = settledQuant(opened, values.quant);
      const model = { spec, manifest };
      const signal = abortOnStop("interrupted; the layers that were finished are kept");
      const settings = { hangTimeoutMs: DEFAULTS.hangTimeoutMs, signal };
      const devices = wanted === "auto" ? [(await pickDevice(wanted, { model, quant }, settings)).device] : wanted;
      const refusal = devices.map((device) => deviceRefusal(model, device)).find(Boolean);
      if (refusal) throw invalid(refusal);

      const units = unitsOf(spec, layers);
      for (const kind of new Set(devices.map((device) => device.kind))) {
        const cache: LayerCache = { model, cacheDir, quant, kernels: DEVICES[kind].kernels };
        terminal.say(...requantisedLines(model, quant, [kind]));
        await new LayerFetcher((message) => terminal.say(message), usableCores())
          .fetch({
            cache: values.upgrade ? cache : withKeptUnits(cache, units, (message) => terminal.say(message)),
            route: { reference, hub },
            units,
            signal,
            onProgress: (done, total) => terminal.progress(done, total),
          })
          .catch((error) => Promise.reject(signal.reason ?? error))
          .finally(async () => {
            terminal.clearProgress();
            // Also after a failure, so that a disk which filled has room for the next try.
            if (values.upgrade) await removeReplaced(cache, units);
          });
        terminal.say(
          `Layers ${formatLayers(layers)} of ${manifest.name} are in ${cacheDir}, as ${quantOf({ ...manifest, quant })} for ${kind}`,
        );
      }
    });
}
