// SendPrompt with pictures, on nodes that stand alone and on the nodes of a ring.
import { readFileSync } from "node:fs";
import { credentials, status } from "@grpc/grpc-js";
import { afterAll, expect, it } from "vitest";
import { NodeServiceClient } from "../../shared/generated/node_service.js";
import { readFloats } from "../../shared/wire/tensor.js";
import { errorOf, referenceIn } from "../support/encoder-suite.js";
import { fixture } from "../support/fixtures.js";
import { failure, freePort, gateway, node, Ringlet } from "../support/processes.js";

const clients = [];
afterAll(() => {
  for (const client of clients) client.close();
});

function shardAt(address, modelId, startLayer, endLayer) {
  const client = new NodeServiceClient(address, credentials.createInsecure(), { "grpc.enable_http_proxy": 0 });
  clients.push(client);
  const shard = { modelId, startLayer, endLayer, nLayers: 3 };
  return {
    prompt: (request) =>
      new Promise((resolve, reject) =>
        client.sendPrompt({ shard, ...request }, (error, reply) => (error ? reject(error) : resolve(reply))),
      ),
    tensor: (request) =>
      new Promise((resolve, reject) => {
        const call = client.sendTensor();
        call
          .on("data", resolve)
          .on("error", reject)
          .end({ shard, ...request });
      }),
  };
}

function picturesOf({ messages }) {
  const names = messages.flatMap(({ content }) => [content].flat().flatMap((part) => part.image_url?.url ?? []));
  return { files: names.map((name) => readFileSync(fixture("vision", "pictures", name))), lowDetail: false };
}

/** The tokenizer adds the BOS that Gemma's template also writes. */
async function checkChats(name, front, back) {
  for (const [index, chat] of referenceIn(fixture("vision", name)).chats.entries()) {
    const requestId = `chat ${index}`;
    const tensor = await front.prompt({
      requestId,
      prompt: chat.text.replace(/^<bos>/, ""),
      pictures: picturesOf(chat),
    });
    expect(tensor.shape[1]).toBe(chat.ids.length);
    const logits = readFloats(await back.tensor({ requestId, tensor }), "logits", [1, 1, "vocabulary"]);
    expect(errorOf(logits, chat.logits)).toBeLessThan(1e-4);
  }
}

it("gives transformers' logits through two nodes that stand alone, and refuses bad pictures", async () => {
  const [front, back] = await Promise.all(
    [
      [0, 0],
      [1, 2],
    ].map(async (layers) => {
      const process = new Ringlet([
        "node",
        fixture("vision", "gemma3"),
        "--layers",
        layers.join("-"),
        "--quant",
        "none",
      ]);
      return shardAt((await process.printed(/Serving layers .* at (\S+)/))[1], "gemma3", ...layers);
    }),
  );
  await checkChats("gemma3", front, back);

  const chat = referenceIn(fixture("vision", "gemma3")).chats[1];
  const refusal = (details) => ({ code: status.INVALID_ARGUMENT, details: expect.stringMatching(details) });
  const pictures = picturesOf(chat);
  await expect(front.prompt({ prompt: "No marker", pictures })).rejects.toMatchObject(refusal(/0 of <start_of_image>/));
  for (const file of [Buffer.from("text"), pictures.files[0].subarray(0, 200)]) {
    const broken = { prompt: chat.text, pictures: { ...pictures, files: [file] } };
    await expect(front.prompt(broken)).rejects.toMatchObject(refusal(/picture/));
  }
  const tensor = await front.prompt({ prompt: chat.text, pictures });
  const misplaced = { ...tensor, mutualTiles: { starts: [tensor.shape[1] - 1] } };
  await expect(back.tensor({ tensor: misplaced })).rejects.toMatchObject(refusal(/among its \d+ tokens/));
});

it("gives transformers' logits on the nodes of a ring, which share the tower", async () => {
  const api = await gateway(fixture("vision", "idefics3"), ["--quant", "none"]);
  const ports = [await freePort(), await freePort()];
  node(api.ring, "front", ["--layers", "0-1", "--port", ports[0]]);
  node(api.ring, "back", ["--layers", "2-2", "--port", ports[1]]);
  await api.ready(2);
  const front = shardAt(`127.0.0.1:${ports[0]}`, "idefics3", 0, 1);
  await checkChats("idefics3", front, shardAt(`127.0.0.1:${ports[1]}`, "idefics3", 2, 2));

  const chat = referenceIn(fixture("vision", "idefics3")).chats[1];
  const whole = await front.prompt({ prompt: chat.text, pictures: { ...picturesOf(chat), lowDetail: true } });
  expect(whole.shape[1]).toBeLessThan(chat.ids.length);
});

it("tells a node that stands alone that an encoder needs a gateway", async () => {
  expect(await failure(["node", fixture("encoders", "bert_embed")])).toMatch(
    /for embedding; serve it through a gateway/,
  );
});
