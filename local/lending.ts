// A node that lends several devices joins a ring as one member for each, and the gateway knows them as one group.
import { randomUUID } from "node:crypto";
import { findDevices } from "../node/devices/choose.js";
import type { Picked } from "../node/devices/pick.js";
import { formatDevice, type WantedDevices } from "../shared/devices.js";
import { invalid } from "../shared/errors.js";
import type { Address } from "../shared/wire/address.js";
import type { LocalNodeOptions } from "./nodes.js";

export const MAX_NAME_LENGTH = 64;
const MAX_PORT = 65535;

/** A node's settings, before it is known which devices it has. */
export type LenderOptions = Omit<LocalNodeOptions, keyof Picked | "group">;

/** The GPUs come first. A single device that was named is left for its node to check. */
export async function devicesToLend(wanted: WantedDevices): Promise<Picked[]> {
  if (wanted !== "auto" && wanted.length === 1) return [{ device: wanted[0] }];
  return (await findDevices(wanted)).map((choice) => ({ device: choice.device, choice }));
}

/** The devices of one of `count` nodes on a machine. They take the GPUs in turn, and share them if there are too few. */
export function shareOf(devices: readonly Picked[], node: number, count: number): Picked[] {
  const gpus = devices.filter(({ device }) => device.kind !== "cpu");
  const turns = Math.min(count, gpus.length);
  return devices.filter((each) => !gpus.includes(each) || gpus.indexOf(each) % turns === node % turns);
}

/** Port 0 stands for any, and stays so. */
function nextPort({ host, port }: Address, offset: number, flag: string): Address {
  if (port + offset > MAX_PORT) throw invalid(`${flag} ${port} leaves no room for a port for each device`);
  return { host, port: port && port + offset };
}

/**
 * The first device has the node's name and ports, and each further one adds a suffix to that name. If the user `named`
 * the devices, they take the following ports. Otherwise they take any free one, since those may be meant for other nodes.
 */
export function membersOf(node: LenderOptions, devices: readonly Picked[], named: boolean): LocalNodeOptions[] {
  const names = devices.map(({ device }) => formatDevice(device));
  const group = devices.length > 1 ? { id: randomUUID(), devices: names } : undefined;
  return devices.map((picked, index) => {
    const suffix = index === 0 ? "" : `-${names[index].replace(":", "")}`;
    const own = (address: Address, flag: string): Address =>
      named || index === 0 ? nextPort(address, index, flag) : { ...address, port: 0 };
    return {
      ...node,
      ...picked,
      group,
      name: suffix ? node.name.slice(0, MAX_NAME_LENGTH - suffix.length) + suffix : node.name,
      listen: own(node.listen, "--port"),
      advertise: node.advertise && own(node.advertise, "--advertise's port"),
    };
  });
}
