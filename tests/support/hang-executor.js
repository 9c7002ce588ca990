// Preloaded into a node: its executor thread blocks for good at the tenth step, as a stuck kernel would.
import { parentPort } from "node:worker_threads";

let steps = 0;
const on = parentPort?.on.bind(parentPort);
if (on) {
  parentPort.on = (event, listener) =>
    on(event, (message) => {
      if (message?.method === "runStep" && ++steps === 10) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
      listener(message);
    });
}
