// Runs an assistant's turn in this process, on a published template and a model that writes the token ids it is given.
import { readFileSync } from "node:fs";
import { expect } from "vitest";
import { startTurn } from "../../gateway/text/assistant.js";
import { compile } from "../../gateway/text/grammar/compile.js";
import { satisfies } from "../../gateway/text/grammar/validate.js";
import { indexTokens, Vocabulary } from "../../gateway/text/grammar/vocabulary.js";
import { Prompts } from "../../gateway/text/prompts.js";
import { textModelOf } from "../../gateway/text/text-model.js";
import { jsonValueOf } from "../../gateway/text/tools/json-calls.js";
import { fixture, GREEDY, open, tiny } from "./fixtures.js";

const base = await open(tiny("qwen3"));
const FIRST_ADDED_ID = 500;

/** The tiny Qwen3's tokenizer, with other added tokens. The first of `special` is the only end that its config lists. */
export function textModelWith(template, special, added) {
  const file = JSON.parse(base.texts["tokenizer.json"]);
  const added_tokens = [...special, ...added].map((content, index) => ({
    ...file.added_tokens[0],
    id: FIRST_ADDED_ID + index,
    content,
    special: index < special.length,
  }));
  const texts = {
    "tokenizer.json": JSON.stringify({ ...file, added_tokens }),
    "tokenizer_config.json": JSON.stringify({ eos_token: special[0] }),
    "chat_template.jinja": readFileSync(fixture("templates", "published", `${template}.jinja`), "utf8"),
  };
  const spec = { ...base.spec, vocabulary: FIRST_ADDED_ID + added_tokens.length };
  return textModelOf({ texts, spec, manifest: { config: {} } }, 16_384);
}

function grammarsFor({ tokenizer, vocabulary: size }) {
  const special = new Set([...Array(size).keys()].filter((id) => tokenizer.isSpecial(id)));
  const vocabulary = new Vocabulary(indexTokens({ ...tokenizer.table, size, special }));
  return {
    async open(rules) {
      const { start, answer, risk } = compile(rules);
      const maskAt = (place) => vocabulary.maskAt(place, rules.endTokens) ?? expect.unreachable("a dead end");
      const follow = () => {
        let place = start;
        return async (token) => {
          place = vocabulary.after(place, token);
          return maskAt(place);
        };
      };
      const isAnswer = async (json) => satisfies(JSON.parse(json), answer);
      return { first: maskAt(start), endTokens: rules.endTokens, risk, follow, isAnswer };
    },
  };
}

async function* play({ task }, ids, tokenizer) {
  let allowed = task.constraint?.first;
  for (const [index, id] of ids.entries()) {
    if (allowed && !((allowed[id >> 3] >> (id & 7)) & 1)) throw new Error(`forbidden: ${tokenizer.pieceOf(id)}`);
    const finish = task.endTokens.includes(id) ? "stop" : index + 1 === task.maxTokens ? "length" : undefined;
    // As in the engine, the constraint hears of a token before the reply's reader does.
    const next = finish ? undefined : task.constraint?.after(id);
    yield { type: "token", id, finish, cachedTokens: 0 };
    if (finish) return;
    allowed = await next;
  }
  throw new Error("the reply did not end with its script");
}

/** Each job that a turn starts plays the next script. Markers in a script are tokens, unless they are shielded. */
export function scriptedTurns(text) {
  const { tokenizer } = text;
  const [prompts, grammars] = [new Prompts(text, undefined), grammarsFor(text)];
  return async (scripts, { chat, ...request } = {}) => {
    const waiting = await Promise.all([scripts].flat().map((script) => tokenizer.encode(script, false)));
    const reply = { reasoning: "", content: "", calls: [] };
    const deltas = [];
    let prompt;
    const submitAll = ([job]) => {
      prompt ??= Buffer.concat(job.prompt.map((id) => tokenizer.bytesOf(id))).toString();
      return [play(job, waiting.shift(), tokenizer)];
    };
    const { replies } = await startTurn(
      { text, prompts, grammars, queue: { submitAll } },
      {
        chat: { messages: [{ role: "user", content: "Hi" }], continueLast: false, ...chat },
        pictures: [],
        toolChoice: "auto",
        parallelCalls: true,
        choices: 1,
        maxTokens: 1000,
        stop: [],
        sampling: GREEDY,
        allowance: { take() {} },
        ...request,
      },
      new AbortController().signal,
    );
    for await (const event of replies[0]) {
      if (event.type === "call_start") deltas.push([]);
      else if (event.type === "call_delta") deltas.at(-1).push(event.text);
      else if (event.type === "call") {
        expect(deltas.at(-1).join("")).toBe(event.arguments);
        reply.calls.push([event.name, jsonValueOf(event.arguments) ?? event.arguments]);
      } else if (event.type === "finish") reply.reason = event.reason;
      else if (event.type !== "token") reply[event.type] += event.text;
    }
    return { reply, prompt, deltas };
  };
}
