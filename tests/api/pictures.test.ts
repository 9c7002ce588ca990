import { beforeAll, describe, expect, it } from "vitest";
import { recordedChat, SEEING, seeing, visionReference } from "../support/pictures.js";
import { serve, stopAll } from "../support/processes.js";

let api;
beforeAll(async () => {
  api = await serve(seeing("idefics3"), [seeing("gemma3"), seeing("llava"), "--quant", "none"]);
  return stopAll;
});
it.each(SEEING)("%s", async (family) => {
  for (const index of visionReference(family).chats.keys()) {
    const { body, promptTokens, text } = recordedChat(family, index);
    const { usage, choices } = await api.openai.chat.completions.create(body);
    expect.soft([usage.prompt_tokens, choices[0].message.content]).toEqual([promptTokens, text]);
  }
});
