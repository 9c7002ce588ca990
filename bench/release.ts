// This build against another checkout's, on the same weights and the same Node.js.
import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { counted } from "../shared/format.js";
import type { Quant } from "../shared/model/layout.js";
import { compare, speedFlags, speedScenarios } from "./compare.js";
import { CLI, serveWith } from "./processes.js";

const STREAMS = 8;

export interface ReleaseOptions {
  /** A checkout that has been built. */
  readonly against: string;
  readonly quant: Quant;
  /** In all, shared out among the nodes. */
  readonly threads: number;
  readonly depth: number;
  readonly rounds: number;
  /** Default: one, and then two. */
  readonly nodes?: number;
}

export async function againstRelease(model: string, options: ReleaseOptions): Promise<void> {
  const { against, threads, depth, rounds } = options;
  const otherCli = resolve(against, "dist/cli/main.js");
  if (!existsSync(otherCli)) throw new Error(`${otherCli} does not exist; run \`npm ci\` in that checkout`);
  for (const nodes of options.nodes ? [options.nodes] : [1, 2]) {
    const threadsEach = Math.max(1, Math.floor(threads / nodes));
    const flags = [...speedFlags(options), "--nodes", nodes, "--threads", threadsEach];
    const contenders = [
      await serveWith(CLI, "This build", model, ...flags),
      // A cache of its own, or this build would serve the layers that it left there.
      await serveWith(otherCli, "The other", model, ...flags, "--cache-dir", resolve(against, ".cache")),
    ];
    console.log(
      `${counted(nodes, "node")}, with ${counted(threadsEach, "thread")} each, on Node.js ${process.version}`,
    );
    await compare(contenders, speedScenarios(STREAMS, depth), rounds);
    await Promise.all(contenders.map(({ server }) => server.stop()));
  }
}
