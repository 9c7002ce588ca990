// Preloaded into every process of a command, so that the machine seems to have a GPU. PRETEND_GPU says how:
//   webgpu   an adapter passes its self-test, and cannot load anything
//   cuda     so does each card, unless its file exists under PRETEND_BROKEN; the CUDA provider seems to be installed
//   real     the software rasteriser passes for hardware, and really runs
import fs from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import { join } from "node:path";

const { PRETEND_GPU: kind = "webgpu", PRETEND_BROKEN: broken } = process.env;
const { existsSync, readdirSync } = fs;

fs.readdirSync = (path, ...rest) => (path === "/dev" ? ["nvidia0"] : readdirSync(path, ...rest));
fs.existsSync = (path) => (String(path).endsWith("providers_cuda.so") ? kind === "cuda" : existsSync(path));
syncBuiltinESMExports();

if (process.argv[1]?.endsWith("probe-process.js")) {
  if (kind === "real") process.report.getReport = () => ({ sharedObjects: [] });
  else {
    const [name, index = 0] = process.argv[2].split(":");
    const works = name === kind && !(broken && existsSync(join(broken, `${name}${index}`)));
    const device = { kind: name, index: Number(index) };
    process.send(works ? { device, flops: 1e15, libraries: [] } : { failure: "it failed its self-test" });
    // The real self-test never starts: the parent ends this process once it has the answer.
    await new Promise((resolve) => process.once("disconnect", resolve));
    process.exit();
  }
}
