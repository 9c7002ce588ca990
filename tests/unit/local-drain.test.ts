// A SIGTERM to a whole process group reaches the nodes of `ringlet serve`, which must serve for as long as it drains.
import { expect, it, vi } from "vitest";
import { serveCommand } from "../../cli/commands/serve.js";
import { stopSignal } from "../../cli/signals.js";
import { startLocalNodes } from "../../local/ring.js";

vi.mock("../../cli/ring-report.js");
vi.mock("../../cli/signals.js");
vi.mock("../../local/ring.js");
vi.mock("../../gateway/gateway.js", () => ({
  Gateway: class {
    catalog = { on() {}, start() {}, recordStart() {} };
    listenForClients = (address) => address;
    listenForNodes = (address) => address;
    drain() {}
    close() {}
  },
}));

it("gives the nodes of `serve` its --drain-timeout", async () => {
  stopSignal.mockReturnValue(new Promise((resolve) => startLocalNodes.mockImplementation(() => resolve("SIGTERM"))));
  await serveCommand().parseAsync(["--device", "cpu", "--drain-timeout", "300"], { from: "user" });
  expect(startLocalNodes.mock.lastCall[1].node.drainTimeoutMs).toBe(300_000);
});
