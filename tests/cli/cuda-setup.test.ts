// What `install-cuda` and `doctor` say about CUDA, with scripts in place of ldd, nvidia-smi and the download.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { afterEach, describe, expect, it, vi } from "vitest";
import { checkCuda } from "../../cli/doctor/cuda.js";
import { CUDA_VERSION, OLDEST_DRIVER } from "../../node/devices/cuda-libraries.js";
import { missingBackend } from "../../shared/platform.js";
import { ROOT, readJson, scratch } from "../support/fixtures.js";
import { failure, run } from "../support/processes.js";

const CUDA = [{ kind: "cuda", index: 0 }] as const;
const read = (file) => readFileSync(`${ROOT}/${file}`, "utf8");

/** The lines that ldd prints for the provider in the onnxruntime-gpu wheel. */
function listing(version, missing: string[] = []) {
  const cuda = ["libcublasLt", "libcublas", "libcudart"].map((name) => `${name}.so.${version}`);
  return [...cuda, "libcurand.so.10", "libcuda.so.1", "libc.so.6"]
    .map((name) => `\t${name} => ${missing.includes(name) ? "not found" : `/lib/${name} (0x00007f5b67e1d000)`}`)
    .join("\n");
}

/** A folder to use as PATH, whose programs print these texts. */
function programs(outputs: Record<string, string | undefined>) {
  const folder = scratch();
  for (const [name, output] of Object.entries(outputs)) {
    if (output) writeFileSync(`${folder}/${name}`, `#!/bin/sh\necho '${output}'\n`, { mode: 0o755 });
  }
  return folder;
}

async function report(ldd, driver, wanted: Parameters<typeof checkCuda>[0] = CUDA) {
  const folder = programs({ ldd, "nvidia-smi": driver });
  writeFileSync(`${folder}/provider.so`, "");
  vi.stubEnv("PATH", folder);
  const findings = await checkCuda(wanted, `${folder}/provider.so`);
  return findings.map(({ verdict, text, cure }) => `${verdict}: ${text}${cure ? ` -> ${cure}` : ""}`);
}

afterEach(() => vi.unstubAllEnvs());

describe.skipIf(missingBackend("cuda"))("doctor", () => {
  it("names the provider's CUDA version and the driver", async () => {
    expect(await report(listing(13), "580.65.06\n580.65.06", "auto")).toEqual([
      "ok: the provider links CUDA 13, and its libraries are found",
      "ok: driver 580.65.06 runs CUDA 13",
    ]);
  });

  it("names each missing library once, and leaves the driver's to the driver", async () => {
    const ldd = `${listing(13, ["libcublasLt.so.13", "libcudart.so.13", "libcuda.so.1"])}\n\tlibcublasLt.so.13 => not found`;
    expect(await report(ldd, undefined)).toEqual([
      expect.stringMatching(/cannot find libcublasLt.so.13, libcudart.so.13 -> install CUDA 13's/),
      expect.stringMatching(/no driver -> install NVIDIA's driver 580 or later/),
    ]);
  });

  it.each([
    [13, "575.57.08", [], /^note: driver 575.57.08 is too old for CUDA 13 -> .* 580 or later/],
    [12, "575.57.08", [], /^ok: driver 575.57.08 runs CUDA 12$/],
    [14, "610.10", [], /^note: .*does not know which drivers run CUDA 14$/],
    [13, "580.65.06", ["libcuda.so.1"], /^note: .*libcuda.so.1 is not found -> /],
    [13, "Failed to initialize NVML", [], /^note: nvidia-smi reports no driver/],
  ])("judges a provider for CUDA %i with driver %s, lacking %j", async (version, driver, missing, expected) => {
    expect((await report(listing(version, missing), driver))[1]).toMatch(expected);
  });

  it("goes by the installed file when it is not the version expected", async () => {
    const [libraries] = await report(listing(12, ["libcudart.so.12"]), "580.65.06");
    expect(libraries).toMatch(/links CUDA 12 \(.* assume 13\).* -> install CUDA 12's/);
  });

  it.each([undefined, "\tnot a dynamic executable"])("says that it cannot tell when ldd prints %j", async (ldd) => {
    expect(await report(ldd, "580.65.06")).toEqual([expect.stringMatching(/^note: ldd does not tell.*install-cuda/)]);
  });

  it("says nothing where CUDA would not be tried, or is not installed", async () => {
    expect(await report(listing(13), undefined, "auto")).toEqual([]);
    expect(await report(listing(13), "580.65.06", [{ kind: "webgpu", index: 0 }])).toEqual([]);
    expect(await checkCuda(CUDA, `${scratch()}/absent.so`)).toEqual([]);
  });
});

describe.skipIf(missingBackend("cuda"))("install-cuda", () => {
  /** Runs `instead` and exits before onnxruntime-node's install script can download anything. */
  function options(instead, outputs = {}) {
    const folder = programs(outputs);
    const isInstaller = 'process.argv[1].endsWith("script/install.js")';
    writeFileSync(`${folder}/preload.cjs`, `if (${isInstaller}) { ${instead}; process.exit(); }`);
    return { env: { PATH: `${folder}:${process.env.PATH}`, NODE_OPTIONS: `--require ${folder}/preload.cjs` } };
  }

  it("succeeds and says what is still needed, since an image is built with no driver", async () => {
    const outputs = { ldd: listing(13, ["libcurand.so.10"]), "nvidia-smi": "550.54.15" };
    const { code, output } = await run(["install-cuda"], options("", outputs));
    expect([code, output]).toEqual([0, expect.stringMatching(/CUDA 13.*libcurand.so.10.*550.54.15 is too old/s)]);
    expect(output).not.toMatch(/--device cuda/);
  });

  it("says when nothing else is needed", async () => {
    const { output } = await run(["install-cuda"], options("", { ldd: listing(13), "nvidia-smi": "580.65.06" }));
    expect(output).toMatch(/runs CUDA 13\n.*--device cuda/);
  });

  it("gives the cause of a failed download", async () => {
    expect(await failure(["install-cuda"], options('throw new Error("no route")'))).toMatch(/Error: no route/);
  });
});

describe("the CUDA version", () => {
  it("was looked up for the onnxruntime-node that is installed", () => {
    // On an upgrade, check CUDA_VERSION against the new release's GPU packages, and then name the release in gpu.md.
    const release = readJson(`${ROOT}/package.json`).dependencies["onnxruntime-node"];
    expect(read("docs/gpu.md")).toContain(`\`onnxruntime-gpu\` ${release}`);
  });

  it("is the only one that the image, the Compose file and the docs name", () => {
    const required = ["Dockerfile", "deploy/compose.cuda.yml", "docs/gpu.md"];
    const docs = readdirSync(`${ROOT}/docs`).filter((name) => name.endsWith(".md"));
    for (const file of [...required, "README.md", ...docs.map((name) => `docs/${name}`)]) {
      const named = [...read(file).matchAll(/(?:CUDA\s|nvidia\/cuda:|libcu(?:dart|blas|blasLt)\.so\.)(\d\d)\b/g)];
      const others = named.filter(([, version]) => Number(version) !== CUDA_VERSION).map(([text]) => text);
      expect(others, file).toEqual([]);
      if (required.includes(file)) expect(named.length, file).toBeGreaterThan(0);
    }
  });

  it.each(["deploy/compose.cuda.yml", "docs/gpu.md"])("has its oldest driver in %s", (file) => {
    expect(read(file)).toContain(`${OLDEST_DRIVER[CUDA_VERSION]} or later`);
  });
});
