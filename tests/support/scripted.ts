// A real model that always says the same thing: its layers add nothing, and each token's embedding picks the next.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { copyOfTiny, editTensor, fixture, readJson } from "./fixtures.js";
import { serve } from "./processes.js";

const ROW_BYTES = 128;
const [ONE, EIGHT] = [0x3f80, 0x4100];

const AFTER_RESULT = "<|after_result|>";

/**
 * Each piece becomes one token; there is room for 15. A piece in an array is a special token. With `afterResult`, the
 * model says that instead once the chat has a tool's result.
 */
export function scriptedModel(pieces, { template = "hermes", afterResult = undefined, positions = 2048 } = {}) {
  const folder = copyOfTiny("qwen3", { max_position_embeddings: positions });
  const tokenizer = readJson(join(folder, "tokenizer.json"));
  const first = tokenizer.added_tokens.at(-1).id + 1;
  const all = afterResult ? [...pieces, [AFTER_RESULT], ...afterResult] : pieces;
  const ids = all.map((piece, index) => {
    tokenizer.added_tokens.push({
      ...tokenizer.added_tokens.at(-1),
      id: first + index,
      content: [piece].flat()[0],
      special: Array.isArray(piece),
    });
    return first + index;
  });
  writeFileSync(join(folder, "tokenizer.json"), JSON.stringify(tokenizer));
  for (const layer of [0, 1, 2, 3]) {
    for (const name of ["self_attn.o_proj", "mlp.down_proj"])
      editTensor(folder, `model.layers.${layer}.${name}.weight`, (bytes) => bytes.fill(0));
  }
  editTensor(folder, "model.embed_tokens.weight", (bytes) => {
    bytes.fill(0);
    for (let id = 0; id * ROW_BYTES < bytes.length; id++)
      bytes.writeUInt16LE(ONE, id * ROW_BYTES + 2 * (ids.indexOf(id) + 1));
  });
  const end = readJson(join(folder, "config.json")).eos_token_id;
  editTensor(folder, "lm_head.weight", (bytes) => {
    bytes.fill(0);
    for (const [index, id] of [...ids, end].with(pieces.length, end).entries())
      bytes.writeUInt16LE(EIGHT, id * ROW_BYTES + 2 * index);
  });
  const cue = `{%- if messages | selectattr("role", "equalto", "tool") | list %}{{- "${AFTER_RESULT}" }}{%- endif %}`;
  const source = readFileSync(fixture("templates", `${template}.jinja`), "utf8");
  writeFileSync(join(folder, "chat_template.jinja"), afterResult ? source + cue : source);
  return folder;
}

export function serveScript(pieces, template = "hermes") {
  return serve(scriptedModel(pieces, { template }), ["--nodes", 1]);
}
