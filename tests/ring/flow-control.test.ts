// How much a ring's connections keep in flight. A proxy that holds back one direction stands for a long round trip.
import { EventEmitter, once } from "node:events";
import { connect as connectHttp2 } from "node:http2";
import { connect, createServer as createTcpServer } from "node:net";
import { promisify } from "node:util";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { GatewaySource } from "../../shared/checkpoint/gateway.js";
import { collect } from "../../shared/checkpoint/store.js";
import { MIB } from "../../shared/format.js";
import { NodeServiceService, Step, Tensor } from "../../shared/generated/node_service.js";
import { RingServiceService } from "../../shared/generated/ring_service.js";
import { createServer, listen } from "../../shared/wire/channel.js";
import { openStepLink } from "../../shared/wire/link.js";
import { deriveIdentity, generateSecret } from "../../shared/wire/secret.js";

const host = "127.0.0.1";
const PLAIN = { insecure: false };
const TLS = { insecure: false, identity: await deriveIdentity(generateSecret()) };

async function start(security, handlers) {
  const server = createServer();
  const definitions = { ...NodeServiceService, ...RingServiceService };
  server.addService(Object.fromEntries(Object.keys(handlers).map((name) => [name, definitions[name]])), handlers);
  onTestFinished(() => server.forceShutdown());
  return listen(server, { host, port: 0 }, security, "--port");
}

/** For one connection. */
async function proxyTo(target) {
  const proxy = createTcpServer().listen(0, host);
  await once(proxy, "listening");
  onTestFinished(() => void proxy.close());
  const sockets = once(proxy, "connection").then(([client]) => {
    const server = connect(target);
    for (const socket of [client, server]) socket.setNoDelay().on("error", () => {});
    client.pipe(server).pipe(client);
    onTestFinished(() => void [client.destroy(), server.destroy()]);
    return { client, server };
  });
  return { address: { host, port: proxy.address().port }, sockets };
}

describe.each([
  ["without TLS", PLAIN],
  ["with TLS", TLS],
])("%s", (_, security) => {
  it("sends 15 MiB of weights before the node acknowledges any", async () => {
    let call;
    const { address, sockets } = await proxyTo(await start(security, { readFile: (opened) => (call = opened) }));
    const source = new GatewaySource("", address, security);
    onTestFinished(() => source.close());
    const read = collect(source.read("weights", 0, 15 * MIB));
    await vi.waitUntil(() => call, { timeout: 60_000 });
    (await sockets).client.unpipe();
    for (let index = 0; index < 15; index++) call.write({ data: Buffer.alloc(MIB, index) });
    call.end();
    expect((await read).at(-1)).toBe(14);
  });

  it("sends steps without waiting, and more of them once the link has shown its speed", async () => {
    vi.useFakeTimers({ toFake: ["setInterval", "clearInterval", "performance"] });
    onTestFinished(() => void vi.useRealTimers());
    let arrived = (_bytes) => {};
    const sendTensor = (call) => call.on("data", ({ tensor }) => arrived(tensor.tensorData.length));
    const healthCheck = (_call, reply) => reply(null, { isHealthy: true, instance: "" });
    const { address, sockets } = await proxyTo(await start(security, { sendTensor, healthCheck }));
    const link = openStepLink(address, security, (reason) => arrived(reason));
    onTestFinished(() => link.close());
    const send = (bytes) =>
      new Promise((resolve) => {
        arrived = resolve;
        link.send({ step: Step.create(), tensor: Tensor.create({ tensorData: Buffer.alloc(bytes) }) });
      });
    async function sendUnacknowledged(bytes) {
      await new Promise((resolve) => link.client.healthCheck({}, resolve));
      const { client, server } = await sockets;
      server.unpipe();
      const received = await send(bytes);
      server.pipe(client);
      return received;
    }

    expect(await sendUnacknowledged(500_000)).toBe(500_000);
    await send(4 * MIB);
    vi.advanceTimersByTime(250);
    expect(await sendUnacknowledged(8 * MIB)).toBe(8 * MIB);
  });

  /** A link with the largest window. Both ends' time passes only when the test says so. */
  async function openFastLink() {
    vi.useFakeTimers({ toFake: ["setInterval", "clearInterval", "setTimeout", "clearTimeout", "performance"] });
    onTestFinished(() => void vi.useRealTimers());
    const events = new EventEmitter();
    const sendTensor = (call) => call.on("data", ({ tensor }) => events.emit("outcome", tensor.tensorData.length));
    const healthCheck = (_call, reply) => reply(null, { isHealthy: true, instance: "" });
    const { address, sockets } = await proxyTo(await start(security, { sendTensor, healthCheck }));
    const link = openStepLink(address, security, () => events.emit("outcome", "broken"));
    onTestFinished(() => link.close());
    const outcome = async () => (await once(events, "outcome"))[0];
    function send(bytes) {
      link.send({ step: Step.create(), tensor: Tensor.create({ tensorData: Buffer.alloc(bytes) }) });
      return outcome();
    }
    await send(4 * MIB);
    vi.advanceTimersByTime(250);
    await promisify(link.client.healthCheck.bind(link.client))({});
    return { ...(await sockets), send, outcome };
  }

  /** Lets loopback sockets deliver what has been written. */
  async function settle() {
    for (let turn = 0; turn < 20; turn++) await new Promise(setImmediate);
  }

  it("keeps a fast link that slows to 0.5 Mbit/s for a minute under 15 MiB of steps", async () => {
    const { client, server, send } = await openFastLink();
    client.unpipe();
    let outcome;
    const sent = send(15 * MIB).then((value) => (outcome = value));
    for (let tick = 0; tick < 240 && !outcome; tick++) {
      await settle();
      server.write(client.read(16_384) ?? "");
      vi.advanceTimersByTime(250);
    }
    client.pipe(server);
    expect(await sent).toBe(15 * MIB);
  });

  it.each([
    ["idle", 0],
    ["sending", 15 * MIB],
  ])("gives up a link that is cut off while %s, after 4 s", async (_, bytes) => {
    const { client, server, send, outcome } = await openFastLink();
    for (const socket of [client, server]) socket.unpipe();
    let result;
    const ended = (bytes > 0 ? send(bytes) : outcome()).then((value) => (result = value));
    await settle();
    vi.advanceTimersByTime(3750);
    await settle();
    expect(result).toBeUndefined();
    vi.advanceTimersByTime(500);
    expect(await ended).toBe("broken");
  });
});

describe("a ring port", () => {
  /** A bare HTTP/2 client, which shows the window that it was given. */
  async function open() {
    vi.useFakeTimers({ toFake: ["setInterval", "clearInterval", "performance"] });
    onTestFinished(() => void vi.useRealTimers());
    const { port } = await start(PLAIN, { sendTensor: (call) => call.resume(), readFile: () => {} });
    const session = connectHttp2(`http://${host}:${port}`).on("error", () => {});
    onTestFinished(() => session.destroy());
    await once(session, "remoteSettings");
    const call = ({ path }) =>
      session.request({ ":method": "POST", ":path": path, "content-type": "application/grpc" }).on("error", () => {});
    const answers = () =>
      promisify(session.ping.bind(session))().then(
        () => true,
        () => false,
      );
    return { session, call, answers };
  }

  it("does not widen a slow link's window", async () => {
    const { session, call, answers } = await open();
    const stream = call(NodeServiceService.sendTensor);
    const message = NodeServiceService.sendTensor.requestSerialize({
      tensor: Tensor.create({ tensorData: Buffer.alloc(100_000) }),
    });
    const frame = Buffer.concat([Buffer.alloc(5), message]);
    frame.writeUInt32BE(message.length, 1);
    for (let tick = 0; tick < 40; tick++) {
      await new Promise((resolve) => stream.write(frame, resolve));
      await answers();
      vi.advanceTimersByTime(250);
      expect(session.state.remoteWindowSize).toBeLessThanOrEqual(MIB / 2);
    }
  });

  it.each([
    ["drops a peer after 4 s of silence", NodeServiceService.sendTensor, 4250, false],
    ["keeps a peer through 3 s of silence", NodeServiceService.sendTensor, 3250, true],
    ["keeps a download, whose pings queue behind its data, for longer", RingServiceService.readFile, 60_000, true],
  ])("%s", async (_, method, silentMs, kept) => {
    const { call, answers } = await open();
    call(method);
    await answers();
    await answers();
    vi.advanceTimersByTime(silentMs);
    expect(await answers()).toBe(kept);
  });
});
