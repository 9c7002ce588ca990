import { execFileSync } from "node:child_process";

/** The ids of the living children of `parent` that have `script` in their command line. */
export function childrenOf(parent: number, script: string): number[] {
  return execFileSync("ps", ["-A", "-ww", "-o", "pid=,ppid=,args="], { encoding: "utf8" })
    .split("\n")
    .filter((line) => line.includes(script))
    .map((line) => line.trim().split(/\s+/).map(Number))
    .filter(([, ppid]) => ppid === parent)
    .map(([pid]) => pid);
}
