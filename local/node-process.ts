// The entry point of a node that LocalNodes starts.
import { RingNode } from "../node/cluster/ring-node.js";
import { messageOf } from "../shared/errors.js";
import type { LocalNodeMessage, LocalNodeOptions, LocalNodeOrder } from "./nodes.js";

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

const toStart = new Promise<LocalNodeOptions>((resolve) => {
  process.on("message", (order: LocalNodeOrder) => "start" in order && resolve(order.start));
});
// The order may come while the node is still starting.
const toLeave = new Promise<number>((resolve) => {
  process.on("message", (order: LocalNodeOrder) => "leaveWithinMs" in order && resolve(order.leaveWithinMs));
});

try {
  const options = await toStart;
  const node = await RingNode.start({
    ...options,
    log: (log) => tell({ log, trouble: true }),
    onDevice: (log) => tell({ log, trouble: false }),
    narrate: (narration) => tell({ narration }),
    onDead: (fatal) => tell({ fatal, refused: false }, die),
  });
  process.once("SIGTERM", () => void node.leave(options.drainTimeoutMs));
  await Promise.race([node.finished, toLeave.then((timeoutMs) => node.leave(timeoutMs))]);
  process.exit(0);
} catch (error) {
  tell({ fatal: messageOf(error), refused: true }, die);
}
