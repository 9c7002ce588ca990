import { expect, it } from "vitest";
import { generateSecret } from "../../shared/wire/secret.js";
import { tiny } from "../support/fixtures.js";
import { failure, gateway, node, run } from "../support/processes.js";

it("tells a ring that serves from one that waits, a wrong secret and a closed port", async () => {
  const secret = ["--secret", generateSecret()];
  const api = await gateway(tiny("llama"), [...secret, "--ring-host", "127.0.0.1"]);
  const health = ["health", api.ring];
  expect(await failure([...health, ...secret])).toMatch(/answers, but cannot serve/);
  expect(await run([...health, ...secret, "--alive"])).toMatchObject({ code: 0, output: `${api.ring} is alive\n` });
  expect(await failure([...health, "--secret", generateSecret(), "--alive"])).toMatch(/its secret is different/);

  node(api.ring, "a", [...secret, "--host", "127.0.0.1"]);
  await api.ready(1);
  for (const address of [api.ring, (await api.topology()).nodes[0].address])
    expect(await run(["health", address, ...secret])).toMatchObject({ code: 0, output: `${address} is healthy\n` });

  await api.process.stop();
  expect(await failure([...health, ...secret, "--alive"])).toMatch(/the connection was refused/);
});
