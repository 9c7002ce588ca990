// The thread that renders long chats.
import { workerData } from "node:worker_threads";
import { type ShieldRules, shield } from "../../shared/text/shield.js";
import { serveCalls } from "../../shared/worker-rpc.js";
import { ChatTemplate, type TemplateModel } from "./chat-template.js";

export interface RenderSetup extends Omit<TemplateModel, "tokenizer"> {
  readonly shieldRules: ShieldRules;
}

const { shieldRules, ...model }: RenderSetup = workerData;
const template = new ChatTemplate({ ...model, tokenizer: { shield: (text) => shield(shieldRules, text) } });

const api = {
  prompt: (chatJson: string, constrained: boolean) => template.prompt(JSON.parse(chatJson), constrained),
};
export type RenderApi = typeof api;

serveCalls(api);
