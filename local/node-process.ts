// The entry point of a node that LocalNodes starts.
import { once } from "node:events";
import { RingNode } from "../node/cluster/ring-node.js";
import { messageOf } from "../shared/errors.js";
import type { LocalNodeMessage, LocalNodeOptions } from "./nodes.js";

const LEAVE_TIMEOUT_MS = 30_000;

/** `process.exit` during a run would abort with a core dump. */
function die(): void {
  process.kill(process.pid, "SIGKILL");
}

function tell(message: LocalNodeMessage, then: () => void = () => {}): void {
  process.send?.(message, undefined, undefined, then);
}

process.on("disconnect", die);
if (!process.connected) die();
// Ctrl-C, like Windows' Ctrl-Break, reaches the whole process group; the parent decides when its nodes end.
process.on("SIGINT", () => {}).on("SIGBREAK", () => {});

try {
  const [options]: LocalNodeOptions[] = await once(process, "message");
  const node = await RingNode.start({
    ...options,
    log: (log) => tell({ log, trouble: true }),
    onDevice: (log) => tell({ log, trouble: false }),
    onDead: (fatal) => tell({ fatal }, die),
  });
  process.once("SIGTERM", () => void node.leave(LEAVE_TIMEOUT_MS));
  await node.finished;
  process.exit(0);
} catch (error) {
  tell({ fatal: messageOf(error) }, die);
}
