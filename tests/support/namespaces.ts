// Hosts in network namespaces of the test's own, on a bridge that reaches nothing else.
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { connect, createServer } from "node:net";

const ip = (...args) => execFileSync("ip", args, { stdio: "pipe" });
const nameOf = (host) => `ringlet-${process.pid}-${host}`;

/** Why namespaces cannot be made here, or undefined when they can. */
export function namespacesUnavailable() {
  try {
    ip("netns", "add", nameOf("probe"));
    ip("netns", "delete", nameOf("probe"));
    return undefined;
  } catch (error) {
    return `cannot make network namespaces (needs Linux, root and iproute2): ${error.message.trim().split("\n").at(-1)}`;
  }
}

export function makeNetwork(hosts) {
  const bridge = nameOf("switch");
  const addressOf = (host) => `10.77.0.${hosts.indexOf(host) + 1}`;
  ip("netns", "add", bridge);
  ip("-n", bridge, "link", "add", "br0", "up", "type", "bridge", "mcast_snooping", "0");
  for (const host of hosts) {
    const name = nameOf(host);
    ip("netns", "add", name);
    ip("-n", name, "link", "add", "eth0", "type", "veth", "peer", "name", `to-${host}`, "netns", bridge);
    ip("-n", bridge, "link", "set", `to-${host}`, "master", "br0", "up");
    ip("-n", name, "address", "add", `${addressOf(host)}/24`, "dev", "eth0");
    for (const device of ["lo", "eth0"]) ip("-n", name, "link", "set", device, "up");
    ip("-n", name, "route", "add", "224.0.0.0/4", "dev", "eth0");
  }
  return {
    addressOf,
    on: (host) => ({ wrapper: ["ip", "netns", "exec", nameOf(host)] }),
    /** Packets vanish, as when a cable is pulled further along; the host sees no change. */
    setCut: (host, cut) => ip("-n", bridge, "link", "set", `to-${host}`, ...(cut ? ["nomaster"] : ["master", "br0"])),
    /** Two hosts lose each other, and no one else. */
    separate(a, b) {
      for (const host of [a, b])
        ip("-n", bridge, "link", "set", `to-${host}`, "type", "bridge_slave", "isolated", "on");
    },
    close() {
      for (const name of [bridge, ...hosts.map(nameOf)]) ip("netns", "delete", name);
    },
  };
}

/** Makes a port on a namespace's loopback reachable on this process's, through a Unix socket. */
export async function tunnel(start, socketPath, port) {
  const relay = `const net = require("net");
    net.createServer((a) => { const b = net.connect(${port}, "127.0.0.1"); require("stream").pipeline(a, b, a, () => {}); })
      .listen(${JSON.stringify(socketPath)}, () => console.log("relaying"));`;
  await start(relay).printed(/relaying/);
  const server = createServer((socket) => {
    const inner = connect(socketPath).on("error", () => socket.destroy());
    socket
      .on("error", () => inner.destroy())
      .pipe(inner)
      .pipe(socket);
  }).listen(0, "127.0.0.1");
  await once(server.unref(), "listening");
  return `http://127.0.0.1:${server.address().port}`;
}
