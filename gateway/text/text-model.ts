import { z } from "zod";
import type { OpenModel } from "../../shared/checkpoint/open-model.js";
import { invalid, parseAs, parsePythonJsonAs } from "../../shared/errors.js";
import { pictureSettingsIn } from "../../shared/model/preparation.js";
import { PictureText } from "../../shared/pictures/placeholders.js";
import { spelledToken } from "../../shared/text/spelled-token.js";
import { Tokenizer } from "../../shared/text/tokenizer.js";
import { ChatTemplate } from "./chat-template.js";
import { markerTokensOf } from "./tools/formats.js";

const specialTokensSchema = z.object({
  bos_token: spelledToken.nullish(),
  eos_token: spelledToken.nullish(),
  pad_token: spelledToken.nullish(),
  unk_token: spelledToken.nullish(),
});
const tokenizerConfigSchema = specialTokensSchema.extend({
  add_bos_token: z.boolean().nullish(),
  tokenizer_class: z.string().nullish(),
  chat_template: z.union([z.string(), z.array(z.object({ name: z.string(), template: z.string() }))]).nullish(),
});
const processorTemplateSchema = z.object({ chat_template: z.string().nullish() });
const idsSchema = z.object({
  bos_token_id: z.int().nullish(),
  eos_token_id: z.union([z.int(), z.array(z.int())]).nullish(),
  suppress_tokens: z.array(z.int()).nullish(),
});

/** transformers leaves BOS to tokenizer.json with these, whatever `add_bos_token` says. */
const CLASSES_WITHOUT_BOS_FLAG = /^(PreTrained|Qwen2|GPT2)Tokenizer/;

export type SpecialTokens = Partial<Record<keyof z.infer<typeof specialTokensSchema>, string>>;

/** What the gateway knows of a model's text: its tokenizer, its markers and its chat template. */
export interface TextModel {
  readonly tokenizer: Tokenizer;
  readonly contextTokens: number;
  /** Ids that the model takes. */
  readonly vocabulary: number;
  readonly specialTokens: SpecialTokens;
  /** Any of these ends a reply. */
  readonly endTokens: readonly number[];
  /** Any of these ends a chat reply: `endTokens`, the template's end of an assistant's turn, and its tool format's. */
  readonly chatEndTokens: readonly number[];
  /** The template's end of turn, when the tokenizer has no token for it and so the model spells it out. */
  readonly chatStops: readonly string[];
  /** The model's makers say that these must never be generated. */
  readonly suppressedTokens: readonly number[];
  /** What `add_bos_token` puts before a text. Undefined leaves that to tokenizer.json. */
  readonly textPrefix: readonly number[] | undefined;
  /** What an empty prompt starts from. */
  readonly separatorToken: number | undefined;
  readonly chatTemplate: string | undefined;
  /** The template for chats with tools, which some models keep apart. */
  readonly toolTemplate: string | undefined;
  /** The markers of tool formats that the tokenizer has as single tokens. */
  readonly markerTokens: readonly string[];
  /** Whether a rendered chat gets the tokenizer's BOS, as it does from transformers' processors. LLaVA relies on that. */
  readonly chatAddsSpecials: boolean;
  /** Absent unless the model takes pictures in its prompts. */
  readonly pictureText?: PictureText;
}

export function textModelOf(
  { texts, manifest, spec }: OpenModel,
  contextTokens: number,
  ownTemplate?: string,
  tokenizer = new Tokenizer(texts["tokenizer.json"] ?? ""),
): TextModel {
  const read = <T>(schema: z.ZodType<T>, file: string): T => parsePythonJsonAs(schema, texts[file] ?? "{}", file);
  const { chat_template, add_bos_token, tokenizer_class, ...fromConfig } = read(
    tokenizerConfigSchema,
    "tokenizer_config.json",
  );
  const named = [read(specialTokensSchema, "special_tokens_map.json"), fromConfig].flatMap(Object.entries);
  const specialTokens: SpecialTokens = Object.fromEntries(named.filter(([, token]) => token));
  const configs = [manifest.config, manifest.config.text_config ?? {}];
  const ids = [
    read(idsSchema, "generation_config.json"),
    ...configs.map((config) => parseAs(idsSchema, config, "config.json")),
  ];

  const known = (id: number | null | undefined): id is number =>
    typeof id === "number" && id >= 0 && id < spec.vocabulary;
  const idOf = (token: string | undefined): number | undefined => (token ? tokenizer.idOf(token) : undefined);
  const ends = [...ids.flatMap(({ eos_token_id }) => eos_token_id), idOf(specialTokens.eos_token)];
  const separators = [
    idOf("<|endoftext|>"),
    idOf(specialTokens.bos_token),
    ...ids.map((id) => id.bos_token_id),
    ...ends,
  ];
  const templates = typeof chat_template === "string" ? [{ name: "default", template: chat_template }] : chat_template;
  const listed = (wanted: string): string | undefined => templates?.find(({ name }) => name === wanted)?.template;
  // A text model that was cut from one that sees may still have that one's files, which transformers then ignores.
  const hasProcessor = Boolean(manifest.config.vision_config && pictureSettingsIn(manifest.companions ?? {}));
  const processorTemplate = hasProcessor
    ? read(processorTemplateSchema, "chat_template.json").chat_template
    : undefined;
  const chatTemplate = ownTemplate ?? texts["chat_template.jinja"] ?? processorTemplate ?? listed("default");
  if (tokenizer.size === 0) throw invalid("tokenizer.json has no tokens");
  const toolTemplate = ownTemplate ?? listed("tool_use") ?? chatTemplate;
  const markerTokens = markerTokensOf(tokenizer);
  const template = new ChatTemplate({ chatTemplate, toolTemplate, specialTokens, markerTokens, tokenizer });
  const turnEnd = template.turnEnd();
  const chatEnds = [turnEnd, ...(template.toolFormat.endTokens ?? [])].map(idOf);
  const addsBos = CLASSES_WITHOUT_BOS_FLAG.test(tokenizer_class ?? "") ? undefined : (add_bos_token ?? undefined);
  const { tower } = spec;
  const bos = [idOf(specialTokens.bos_token)].filter(known);
  return {
    tokenizer,
    contextTokens,
    vocabulary: spec.vocabulary,
    specialTokens,
    endTokens: [...new Set(ends.filter(known))],
    chatEndTokens: [...new Set([...ends, ...chatEnds].filter(known))],
    chatStops: turnEnd && idOf(turnEnd) === undefined ? [turnEnd] : [],
    suppressedTokens: (ids[0].suppress_tokens ?? []).filter(known),
    textPrefix: addsBos === undefined ? undefined : addsBos ? bos : [],
    separatorToken: separators.find(known),
    chatTemplate,
    toolTemplate,
    markerTokens,
    chatAddsSpecials: hasProcessor && ownTemplate === undefined,
    pictureText: tower?.placeholders && new PictureText(tower.placeholders, tower, tokenizer),
  };
}
