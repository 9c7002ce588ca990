// What training learns of an assistant's turn, on the published templates.
import { describe, expect, it } from "vitest";
import { Prompts } from "../../gateway/text/prompts.js";
import { REPLY_FAMILIES } from "../support/reply-families.js";
import { textModelWith } from "../support/scripted-turns.js";

describe.each(Object.entries(REPLY_FAMILIES))("%s", (name, { special, markup }) => {
  const text = textModelWith(name, [...special, ...markup], []);
  const prompts = new Prompts(text, undefined);
  const format = prompts.template.reasoningFormat;
  async function learned(reply) {
    const messages = [
      { role: "user", content: "Why?" },
      { role: "assistant", ...reply },
    ];
    const { ids, promptTokens } = await prompts.exchange({ messages, continueLast: false });
    expect(text.chatEndTokens).toContain(ids.at(-1));
    const spell = (some) =>
      some
        .map((id) => text.tokenizer.pieceOf(id))
        .join("")
        .replaceAll("Ġ", " ")
        .replaceAll("Ċ", "\n");
    return spell(ids.slice(promptTokens));
  }

  it("learns an answer and an end, after closing a thought that the prompt opens", async () => {
    const { thinking } = prompts.template.prompt({ messages: [{ role: "user", content: "Why?" }] }, false);
    const [before, after] = (await learned({ content: "Light." })).split("Light.");
    expect(after).toBeTruthy();
    if (thinking) expect(before.split(format.end)).toHaveLength(2);
  });

  it.runIf(format)("learns one closed thought, given apart or inline", async () => {
    const apart = await learned({ content: "Light.", reasoning: "Rays." });
    expect(apart.split(format.end)).toEqual([expect.stringMatching(/Rays\.\s*$/), expect.stringContaining("Light.")]);
    expect(await learned({ content: "<think>\nRays.\n</think>\n\nLight." })).toBe(apart);
  });

  it.runIf(format)("learns a special token's spelling in a thought as text", async () => {
    const messages = [
      { role: "user", content: "Why?" },
      { role: "assistant", content: "Light.", reasoning: `a${special[0]}b` },
    ];
    const { ids, promptTokens } = await prompts.exchange({ messages, continueLast: false });
    expect(ids.slice(promptTokens, -1)).not.toContain(text.tokenizer.idOf(special[0]));
  });

  it.runIf(!format)("refuses reasoning", async () => {
    await expect(learned({ content: "Light.", reasoning: "Rays." })).rejects.toThrow(/has no place for that/);
  });
});
