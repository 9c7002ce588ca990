// The least server that lets the benchmark drive llama.cpp as it drives Ringlet: token ids in, greedy tokens streamed
// out, with llama.cpp's own continuous batching. Plain JavaScript, since its types are not installed with Ringlet.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { getLlama } from "node-llama-cpp";

// llama.cpp splits a batch wherever its sequences are not consecutive, which would halve its batched speed.
function inSequenceOrder({ items, size }) {
  let room = size;
  return items
    .toSorted((a, b) => a.evaluationPriority - b.evaluationPriority)
    .flatMap((item) => {
      const processAmount = Math.min(room, item.tokens.length);
      room -= processAmount;
      return processAmount > 0 ? { item, processAmount } : [];
    });
}

const [modelPath, threads, sequences, contextSize] = process.argv.slice(2);
const llama = await getLlama({
  gpu: false,
  build: "never",
  skipDownload: true,
  maxThreads: Number(threads),
  logLevel: "error",
});
const model = await llama.loadModel({ modelPath });
const context = await model.createContext({
  threads: Number(threads),
  sequences: Number(sequences),
  contextSize: Number(contextSize),
  batchSize: 512,
  // Faster here than without, in every scenario.
  flashAttention: true,
  batching: { itemPrioritizationStrategy: inSequenceOrder },
});
const all = Array.from({ length: Number(sequences) }, () => context.getSequence());
const busy = new Set();

const server = createServer(async (request, response) => {
  const { prompt, max_tokens } = await json(request);
  const send = (event) => response.write(`data: ${JSON.stringify(event)}\n\n`);
  const sequence = all.find((each) => !busy.has(each));
  busy.add(sequence);
  response.writeHead(200, { "content-type": "text/event-stream" });
  let count = 0;
  for await (const token of sequence.evaluate(prompt, {
    temperature: 0,
    yieldEogToken: true,
    evaluationPriority: 1 + all.indexOf(sequence),
  })) {
    send({ choices: [{ text: model.detokenize([token]) }] });
    if (++count === max_tokens) break;
  }
  send({ choices: [], usage: { prompt_tokens: prompt.length, completion_tokens: count } });
  await sequence.clearHistory();
  busy.delete(sequence);
  response.end("data: [DONE]\n\n");
});
server.listen(0, "127.0.0.1", () =>
  console.log(`${llama.systemInfo}\nReady at http://127.0.0.1:${server.address().port}/v1`),
);
