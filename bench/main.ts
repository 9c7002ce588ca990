import { Command, Option } from "@commander-js/extra-typings";
import { integer } from "../cli/flags.js";
import { DEFAULTS } from "../local/defaults.js";
import { findDevices } from "../node/devices/choose.js";
import { parseDevice } from "../shared/devices.js";
import { KV_CHOICES, QUANTS, type Quant } from "../shared/model/layout.js";
import { measureAgent } from "./agent.js";
import { measureAgreement } from "./agreement.js";
import { drawChart } from "./chart.js";
import { compare, speedFlags, speedScenarios } from "./compare.js";
import { measureConversion } from "./conversion.js";
import { measureCycles } from "./cycles.js";
import { measureDraftModel } from "./draft-model.js";
import { compareEmbeddings } from "./embeddings.js";
import { measureGroupLinks } from "./group-links.js";
import { projectGroups } from "./group-projection.js";
import { measureGroups } from "./groups.js";
import { measureGrowth, soak } from "./growth.js";
import { MODEL_NAMES, referenceFor } from "./models.js";
import { againstPeer } from "./peer.js";
import { serve } from "./processes.js";
import { measureRecovery } from "./recovery.js";
import { againstRelease } from "./release.js";
import { measureReplicas } from "./replicas.js";
import { measureDrafts, measurePrefix } from "./reuse.js";
import { measureSchemas } from "./schemas.js";
import { measureTools } from "./tools.js";
import { compareTraining, measureAdapters } from "./training.js";

// These load ONNX Runtime, which reads the variable as it loads.
process.env.ORT_DISABLE_TELEMETRY = "1";
const { measureQuality } = await import("./quality.js");
const { compareAnswers } = await import("./same-answers.js");
const { project } = await import("./projection.js");
const { profile } = await import("./profile.js");

const program = new Command("npm run bench --")
  .option("--model <model>", `an id, a folder, a GGUF file, or one of ${MODEL_NAMES.join(", ")}`, DEFAULTS.model)
  .addOption(new Option("--quant <type>").choices(QUANTS).default("int8" as const))
  .option("--threads <n>", "for one node, and for the peer", integer(1, 1024), 2)
  .option("--depth <tokens>", "the long prompt's length", integer(16, 2 ** 20), 1024)
  .option("--rounds <n>", "turns that each contender gets", integer(1, 1000), 5);

const model = (): Promise<string> => referenceFor(program.opts().model);

program
  .command("peer", { isDefault: true })
  .description("one node against llama.cpp")
  .action(async () => againstPeer(await model(), program.opts()));

program
  .command("answers")
  .description("a GGUF file's perplexity, and its greedy text on three nodes, against llama.cpp's")
  .argument("<file>")
  .option("--llama-perplexity <path>", "llama.cpp's tool", "llama-perplexity")
  .action((file, options) => compareAnswers(file, options.llamaPerplexity));

program
  .command("embeddings")
  .description("an embedding model against llama.cpp and sentence-transformers")
  .argument("[model]", "a BERT that pools by the mean", "sentence-transformers/all-MiniLM-L6-v2")
  .option("--llama-server <path>", "llama.cpp's server", "llama-server")
  .option("--python <path>", "a Python that has sentence-transformers", "python3")
  .action((reference, options) => compareEmbeddings(reference, { ...program.opts(), ...options }));

program
  .command("training")
  .description("LoRA steps of 512 tokens against PEFT's, and the node's memory")
  .option("--python <path>", "a Python that has peft", "python3")
  .option("--dtype <types...>", "what PEFT holds the base in", ["float32", "bfloat16"])
  .action(async (options) => compareTraining(await model(), { ...program.opts(), ...options }));

program
  .command("adapters")
  .description("requests with an adapter, and without one beside it, against a model that has none")
  .argument("[device]", "webgpu, cuda, cuda:N or cpu", "cpu")
  .action(async (device) => measureAdapters(await model(), { ...program.opts(), device }));

program
  .command("url")
  .description("any OpenAI servers that take token ids, each against the last; the key is RINGLET_API_KEY")
  .argument("<urls...>", "base URLs, each optionally followed by #MODEL")
  .option("--streams <n>", "concurrent streams", integer(1, 1024), 8)
  .action(async (urls, { streams }) => {
    const contenders = urls.map((name) => ({
      name,
      url: name.split("#")[0].replace(/\/$/, ""),
      model: name.split("#")[1],
    }));
    const { depth, rounds } = program.opts();
    await compare(contenders, speedScenarios(streams, depth), rounds);
  });

program
  .command("nodes")
  .description("two one-thread nodes against one")
  .action(async () => {
    const { depth, rounds } = program.opts();
    const flags = speedFlags(program.opts());
    const start = async (name: string, nodes: number) =>
      serve(name, await model(), ...flags, "--threads", 1, "--nodes", nodes);
    await compare([await start("Two nodes", 2), await start("One node", 1)], speedScenarios(16, depth), rounds);
  });

program
  .command("groups")
  .description("a tensor-parallel group of two one-thread nodes against one node")
  .option("--one-stream", "leave out the prompt and the batch")
  .action(async (options) => measureGroups(await model(), { ...program.opts(), ...options }));

program
  .command("group-links")
  .description("the same across network namespaces, over slower and slower links")
  .action(async () => measureGroupLinks(await model(), program.opts()));
program
  .command("group-projection")
  .description("what placement predicts for 2, 4 and 8 machines, at 8B and 70B")
  .action(() => projectGroups(program.opts().quant));

program
  .command("release")
  .description("this build against another checkout's, on one node and on two")
  .requiredOption("--against <dir>", "a checkout that has been built")
  .option("--nodes <n>", "only on this many nodes", integer(1, 64))
  .action(async (options) => againstRelease(await model(), { ...program.opts(), ...options }));

program
  .command("device")
  .description("a GPU against the CPU")
  .argument("<device>")
  .action(async (device) => {
    const { depth, rounds } = program.opts();
    const flags = speedFlags(program.opts());
    const start = async (name: string) => serve(name, await model(), ...flags, "--device", name);
    const gpu = await start(device);
    if ((await gpu.server.printed(/using (.*)/)).includes("software"))
      console.log("This is a software driver, whose speed says nothing about a GPU.");
    else await compare([gpu, await start("cpu")], speedScenarios(8, depth), rounds);
  });

program
  .command("profile")
  .description("a step's time by operator, upload, read-back and host work")
  .argument("<device>", "webgpu, cuda, cuda:N or cpu", parseDevice)
  .action(async (wanted) => {
    const [{ device, chip }] = await findDevices([wanted]);
    console.log(chip.includes("software") ? "This is a software driver, whose speed says nothing about a GPU." : chip);
    await profile(await model(), device, program.opts());
  });

const withModel = (run: (model: string, quant: Quant, rounds: number) => Promise<void>) => async (): Promise<void> =>
  run(await model(), program.opts().quant, program.opts().rounds);

program
  .command("replicas")
  .description("two one-thread replicas, and a pipeline of two, against one node on 32 streams")
  .action(withModel(measureReplicas));
program
  .command("prefix")
  .description("the next turn of a 2,000-token chat against a cold start")
  .action(withModel(measurePrefix));
program
  .command("agent")
  .description("what is cached in each of a coding agent's ten recorded turns")
  .action(withModel(measureAgent));
program
  .command("drafts")
  .description("speculative decoding against none, on two nodes")
  .action(withModel(measureDrafts));
program
  .command("draft-model")
  .description("a draft model against none, on prose and code; both models must take ChatML")
  .option("--draft <model>", "the small model", DEFAULTS.model)
  .addOption(new Option("--on <setups...>").choices(["one", "two", "llama"]).default(["one", "two", "llama"]))
  .option("--llama-server <path>", "llama.cpp's server", "llama-server")
  .action(async (options) => measureDraftModel(await model(), { ...program.opts(), ...options }));
program
  .command("recovery")
  .description("the stall after a node is killed or frozen")
  .action(withModel(measureRecovery));
program.command("growth").description("time and memory as context and clients grow").action(withModel(measureGrowth));
program.command("cycles").description("memory over 50 loads and unloads").action(withModel(measureCycles));
program.command("soak").description("memory over 2,000 mixed and cancelled requests").action(withModel(soak));
program
  .command("quality")
  .description("perplexity and KL divergence of a quantisation")
  .option("--window <tokens>", "how much context a token may have", integer(2, 2 ** 20), 512)
  .addOption(new Option("--kv-type <type>").choices(KV_CHOICES))
  .action(async (options) => measureQuality(await model(), { ...options, quant: program.opts().quant }));
program
  .command("conversion")
  .description("converting a checkpoint on several threads against one")
  .action(async () => measureConversion(await model(), program.opts()));
program
  .command("projection")
  .description("4, 8 and 16 nodes, by the real scheduler on a simulated clock")
  .action(withModel(project));

program
  .command("agreement")
  .description("how often a greedy text survives another split, batch or cache hit")
  .action(withModel(measureAgreement));
program
  .command("tools")
  .description("how often a chat model calls the right tool, and an SDK loop ends in an answer")
  .action(withModel(measureTools));
program
  .command("schemas")
  .description("compiling the schema corpus, and its masks, on a vocabulary of Qwen's size")
  .action(() => measureSchemas());
program.command("chart").description("redraw docs/performance.svg from docs/performance.md").action(drawChart);

await program.parseAsync();
process.exit();
