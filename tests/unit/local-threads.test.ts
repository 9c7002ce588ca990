// `ringlet serve --nodes N`, which is what `npm start` runs, shares the machine's cores among its nodes.
import { EventEmitter } from "node:events";
import { expect, it, vi } from "vitest";
import { LocalNodes } from "../../local/nodes.js";
import { startLocalNodes } from "../../local/ring.js";
import { CPU } from "../../shared/devices.js";

vi.mock("../../local/nodes.js");
vi.mock("../../node/devices/resources.js", () => ({ usableCores: () => 7 }));

it.each([
  [1, undefined, [7]],
  [2, undefined, [3, 3]],
  [2, 5, [5, 5]],
])("gives %i nodes on 7 cores, with --threads %s, %j threads", (count, threads, expected) => {
  const catalog = Object.assign(new EventEmitter(), { default: { deployment: new EventEmitter() } });
  const gateway = { catalog, cluster: { insistOn() {} } };
  startLocalNodes(gateway, {
    count,
    devices: [{ device: CPU }],
    node: { threads },
    ringAddress: { host: "127.0.0.1", port: 1 },
  });
  expect(LocalNodes.mock.lastCall[0].map((node) => node.threads)).toEqual(expected);
});
