// CallBack, which gateways and nodes answer alike.
import { invalid, messageOf } from "../errors.js";
import type { NodeServiceServer } from "../generated/node_service.js";
import { formatAddress, hostOfPeer, isHost } from "./address.js";
import { unary } from "./calls.js";
import type { Security } from "./channel.js";
import { checkLink } from "./link-check.js";

export function callBackHandler(security: Security): NodeServiceServer["callBack"] {
  return unary(async ({ host, port, instance }, _signal, call) => {
    const address = { host: host || hostOfPeer(call.getPeer()), port };
    if (!isHost(address.host) || port < 1 || port > 65535)
      throw invalid("CallBack needs a host and a port from 1 to 65535");
    const failure = await checkLink(address, security, instance).then(() => "", messageOf);
    return { failure, address: formatAddress(address) };
  });
}
