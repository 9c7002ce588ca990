// Tries a GPU in a process of its own, because a bad driver may crash rather than throw.
import { z } from "zod";
import { parseDevice } from "../../shared/devices.js";
import { messageOf } from "../../shared/errors.js";
import { withBufferLimit } from "./buffer-limit.js";
import type { ProbeResult } from "./probe.js";
import { selfTest } from "./self-test.js";
import { measureFlops } from "./speed.js";

process.on("disconnect", () => process.kill(process.pid, "SIGKILL"));

let result: ProbeResult;
try {
  const { device } = await selfTest(await withBufferLimit(parseDevice(process.argv[2])));
  const flops = await measureFlops({ device, threads: 1 });
  const { sharedObjects } = z.object({ sharedObjects: z.array(z.string()) }).parse(process.report.getReport());
  result = { device, flops, libraries: sharedObjects };
} catch (error) {
  result = { failure: messageOf(error) };
}
process.send?.(result);
