// A group of two across network namespaces, over slower and slower links. It needs Linux, root and iproute2.
import { execFileSync, spawnSync } from "node:child_process";
import { generateSecret } from "../shared/wire/secret.js";
import { compare, speedFlags } from "./compare.js";
import { type GroupOptions, predictionAt, prose } from "./groups.js";
import { CACHE, CLI, contender, Server, serve } from "./processes.js";

/** A token bucket delays what follows a frame's first packet, with no process on the way. 0 is no limit. */
const MEGABITS = [0, 1000, 250, 100, 50];
const [NEAR, FAR] = ["10.77.0.1", "10.77.0.2"];
const RING_PORT = 7070;
const INSIDE = "RINGLET_BENCH_NAMESPACE";

function run(command: string): void {
  const [program, ...args] = command.split(" ");
  execFileSync(program, args);
}

async function measureInside(model: string, options: GroupOptions, far: string): Promise<void> {
  run("ip link set lo up");
  run(`ip link add eth0 type veth peer name eth0 netns ${far}`);
  const ends = [
    { prefix: "", address: NEAR },
    { prefix: `ip netns exec ${far} `, address: FAR },
  ];
  for (const { prefix, address } of ends) {
    run(`${prefix}ip address add ${address}/24 dev eth0`);
    run(`${prefix}ip link set eth0 mtu 9000 up`);
  }
  const flags = speedFlags(options);
  const alone = await serve("One node", model, ...flags, "--threads", 1);
  const shared = ["--cache-dir", CACHE, "--secret", generateSecret()];
  const ofNode = [
    CLI,
    "node",
    ...shared,
    "--join",
    `${NEAR}:${RING_PORT}`,
    "--device",
    "cpu",
    "--threads",
    1,
    "--no-prefetch",
  ];
  for (const megabits of MEGABITS) {
    for (const { prefix } of megabits > 0 ? ends : []) {
      run(`${prefix}tc qdisc replace dev eth0 root tbf rate ${megabits}mbit burst 9100 limit 10000000`);
    }
    const gateway = new Server(CLI, [
      "gateway",
      model,
      ...flags,
      ...shared,
      "--port",
      0,
      "--ring-port",
      RING_PORT,
      "--min-nodes",
      2,
      "--tensor-parallel",
      2,
    ]);
    const near = new Server(process.execPath, [...ofNode, "--name", "near"]);
    await near.printed(/(joined)/);
    const other = new Server("ip", ["netns", "exec", far, process.execPath, ...ofNode, "--name", "far"]);
    const group = await contender(megabits > 0 ? `A group at ${megabits} Mbit/s` : "A group", gateway);
    await compare([group, alone], [prose], options.rounds, prose);
    console.log(`Predicted: ${await predictionAt(group)}`);
    await Promise.all([gateway, near, other].map((server) => server.stop()));
  }
}

/** Runs this command again, in a namespace of its own. */
export async function measureGroupLinks(model: string, options: GroupOptions): Promise<void> {
  const inside = process.env[INSIDE];
  if (inside) return measureInside(model, options, inside);
  const far = `ringlet-bench-${process.pid}`;
  run(`ip netns add ${far}`);
  const { status } = spawnSync("unshare", ["--net", ...process.argv], {
    stdio: "inherit",
    env: { ...process.env, [INSIDE]: far },
  });
  run(`ip netns delete ${far}`);
  process.exitCode = status ?? 1;
}
