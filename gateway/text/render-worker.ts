// The process that renders long chats.

import { type ShieldRules, shield } from "../../shared/text/shield.js";
import { ChatTemplate, type TemplateModel } from "./chat-template.js";
import { serveParent } from "./process-rpc.js";

let template: ChatTemplate;

const api = {
  load(model: Omit<TemplateModel, "tokenizer">, shieldRules: ShieldRules): void {
    template = new ChatTemplate({ ...model, tokenizer: { shield: (text) => shield(shieldRules, text) } });
  },

  prompt: (chatJson: string, constrained: boolean) => template.prompt(JSON.parse(chatJson), constrained),
};
export type RenderApi = typeof api;

serveParent(api);
