// Where pictures meet templates and bodies.
import fc from "fast-check";
import { expect, it } from "vitest";
import { conversationOf } from "../../gateway/http/chat/request.js";
import { chatModel } from "../../gateway/http/chat-model.js";
import { LongStrings } from "../../gateway/http/long-strings.js";
import { markFor } from "../../gateway/text/chat.js";
import { ChatTemplate } from "../../gateway/text/chat-template.js";
import { capabilitiesOfModel } from "../../shared/model/capabilities.js";
import { modelOf } from "../../shared/model/manifest.js";
import { open } from "../support/fixtures.js";
import { seeing } from "../support/pictures.js";

const pictureMark = "secret";
const [FIRST, SECOND] = [0, 1].map((index) => markFor(index, pictureMark));
const PARTS = "{% for p in m.content %}{{ '<image>' if p.type == 'image' else p.text }}{% endfor %}";

function prompt(body, messages) {
  const source = `{% for m in messages %}[${body}]{% endfor %}`;
  const model = { chatTemplate: source, toolTemplate: source, specialTokens: {}, pictureMarker: "<image>" };
  const template = new ChatTemplate({ ...model, markerTokens: [], tokenizer: { shield: (text) => text } });
  return template.prompt({ messages, pictureMark, continueLast: false }, false);
}

it("gives a template strings, unless a message has pictures or it takes only parts", () => {
  const messages = ["a", `b${SECOND}${FIRST}c`].map((content) => ({ role: "user", content }));
  const either = `{% if m.content is string %}string {{ m.content }}{% else %}${PARTS}{% endif %}`;
  expect(prompt(either, messages)).toMatchObject({ text: "[string a][b<image><image>c]", pictures: [1, 0] });
  expect(prompt(PARTS, messages).text).toBe("[a][b<image><image>c]");
});

it.each(["{% for p in m.content %}{{ p.text }}{% endfor %}", "{{ m.content }}"])(
  "puts the marker into the text for a template that writes none: %s",
  (body) => {
    const messages = [{ role: "user", content: `b${SECOND}${FIRST}c` }];
    expect(prompt(body, messages)).toMatchObject({ text: "[b<image><image>c]", pictures: [1, 0] });
  },
);

it.each([
  ["drops", "{{ m.role }}", "writes <image> 0 times"],
  ["repeats", PARTS + PARTS, "writes <image> 2 times"],
])("refuses a picture that the template %s", (_, body, message) => {
  expect(() => prompt(body, [{ role: "user", content: `${FIRST}a` }])).toThrow(message);
});

it("says how to give sight to a Gemma 3 that was pinned without its processor's files", async () => {
  const checkpoint = modelOf({ ...(await open(seeing("gemma3"))).manifest, companions: undefined });
  const served = { name: "gemma", root: "a/gemma", checkpoint, capabilities: capabilitiesOfModel(checkpoint.spec) };
  const catalog = { use: () => served, firstFor: () => undefined };
  const conversation = conversationOf({ messages: [{ role: "user", content: [{ url: "data:," }] }] });
  expect(() => chatModel(catalog, {}, "gemma", conversation)).toThrow("`ringlet pull a/gemma --upgrade`");
});

it("cuts long strings out of any JSON, in any chunks, and puts them back", () => {
  const long = fc.string({ unit: fc.constantFrom('"', "\\", "/", "é", "\n", "a"), minLength: 1 });
  const text = fc.oneof(
    fc.string(),
    long.map((unit) => unit.repeat(Math.ceil(4096 / unit.length))),
  );
  const values = fc.array(fc.oneof(text, fc.integer(), fc.dictionary(text, text, { maxKeys: 2 })), { maxLength: 5 });
  fc.assert(
    fc.property(values, fc.integer({ min: 7, max: 9000 }), (value, chunkBytes) => {
      const json = Buffer.from(JSON.stringify(value));
      const cut = new LongStrings();
      for (let at = 0; at < json.length; at += chunkBytes) cut.push(json.subarray(at, at + chunkBytes));
      const parse = (pieces) => JSON.parse(Buffer.concat(pieces).toString());
      expect(cut.outlineBytes).toBeLessThan(4096);
      expect(cut.restored(parse(cut.outline), (index) => parse(cut.strings[index]))).toEqual(parse([json]));
    }),
  );
});
