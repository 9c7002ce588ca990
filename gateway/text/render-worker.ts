// The process that renders long chats.

import { serveParent } from "../../shared/process-rpc.js";
import { type ShieldRules, shield } from "../../shared/text/shield.js";
import { ChatTemplate } from "./chat-template.js";
import type { TemplateModel } from "./template/messages.js";

/** One model's template, as data that can be sent to this process. */
export interface TemplateSource extends Omit<TemplateModel, "tokenizer"> {
  readonly shieldRules: ShieldRules;
}

let template: ChatTemplate;

const api = {
  load({ shieldRules, ...model }: TemplateSource): void {
    template = new ChatTemplate({ ...model, tokenizer: { shield: (text) => shield(shieldRules, text) } });
  },

  prompt: (chatJson: string, constrained: boolean) => template.prompt(JSON.parse(chatJson), constrained),
};
export type RenderApi = typeof api;

serveParent(api);
