// Finds out whether a peer answers and, when it does not, why.
import { once } from "node:events";
import { connect, type Socket } from "node:net";
import { connect as connectTls } from "node:tls";
import { codeOf, messageOf, RingletError } from "../errors.js";
import { type HealthCheckResponse, NodeServiceClient } from "../generated/node_service.js";
import type { Address } from "./address.js";
import { ask, within } from "./calls.js";
import { dial, type Security } from "./channel.js";
import { RING_NAME } from "./secret.js";

const CHECK_TIMEOUT_MS = 3000;
const DIAGNOSIS_TIMEOUT_MS = 1500;

async function attempt(socket: Socket, event: string): Promise<unknown> {
  try {
    await once(socket, event, { signal: AbortSignal.timeout(DIAGNOSIS_TIMEOUT_MS) });
    return undefined;
  } catch (error) {
    return error;
  } finally {
    socket.on("error", () => {}).destroy();
  }
}

/** gRPC reports every failure to connect alike, so this retraces the steps: TCP, then TLS. */
async function diagnose(address: Address, { identity }: Security): Promise<RingletError> {
  const unavailable = (why: string): RingletError => new RingletError("unavailable", why);
  const unauthorized = (why: string): RingletError => new RingletError("unauthorized", why);
  const tcp = await attempt(connect(address), "connect");
  if (codeOf(tcp) === "ECONNREFUSED") return unavailable("the connection was refused");
  if (codeOf(tcp) === "ABORT_ERR") return unavailable("nothing answers");
  if (tcp) return unavailable(messageOf(tcp));

  const trust = identity ?? { rejectUnauthorized: false };
  const tls = await attempt(
    connectTls({ ...address, ...trust, servername: RING_NAME, ALPNProtocols: ["h2"] }),
    "secureConnect",
  );
  const code = String(codeOf(tls));
  if (!identity && (!tls || code.includes("CERTIFICATE_REQUIRED"))) {
    return unauthorized("it requires the ring's secret; give both ends the same secret");
  }
  if (identity && /CERT|SIGNATURE/.test(code)) {
    return unauthorized("its secret is different; give both ends the same secret");
  }
  if (identity && code.startsWith("ERR_SSL_")) {
    return unauthorized(
      "it does not speak TLS, so it has no secret or is not a ring port; give both ends the same secret",
    );
  }
  return unavailable(
    "it accepts connections, but does not answer as a ring port: it is frozen, or is another port, such as the API's",
  );
}

/** Calls HealthCheck on a new connection. The error's message completes "cannot reach X: ". */
export async function checkLink(address: Address, security: Security, instance?: string): Promise<HealthCheckResponse> {
  const client = dial(NodeServiceClient, address, security);
  let health: HealthCheckResponse;
  try {
    health = await ask((done) => client.healthCheck({}, ...within(CHECK_TIMEOUT_MS), done));
  } catch {
    throw await diagnose(address, security);
  } finally {
    client.close();
  }
  if (instance && health.instance !== instance)
    throw new RingletError("unavailable", "a different process answers there");
  return health;
}
