// How a reply is shown and copied.
import { expect, it } from "vitest";
import { FOREIGN_HOST, openPage, PHONE, texts, useChromium } from "./browser.js";
import { asked, exchange, stubGateway } from "./stub-gateway.js";

useChromium();

it("keeps hostile output as text, and inside a phone's screen", async () => {
  const { page, reply } = await asked("<b>Hi</b>", PHONE);
  const markup = ["<script>alert(1)</script>", '<iframe src="/health"></iframe>', "So <img src=x onerror=alert(1)>"];
  const blocks = [
    ...markup,
    "[a](javascript:alert(1)) [b](JaVa&#x53;cript:alert(1)) [c](data:text/html,x) [d](/v1/models) <vbscript:x>",
    "[e](https://example.com/?a&amp;b) ![f](https://example.com/f.png) <me@example.com> &lt;i&gt; &constructor;",
    `\`\`\`html\n<p>&amp;${"wide ".repeat(80)}\n\`\`\``,
    `${"| head ".repeat(30)}|\n${"|---".repeat(30)}|`,
    "w".repeat(500),
  ];
  reply.say(blocks.join("\n\n"));
  reply.end();
  await texts(page, "#send").toEqual(["Send"]);

  const shown = await page.innerText("#turns");
  for (const text of [...markup, "<b>Hi</b>", "<i> &constructor;", "<p>&amp;wide"]) expect(shown).toContain(text);
  expect(await page.locator("#turns :is(script, iframe, img, b, i)").count()).toBe(0);
  expect(await page.$$eval("#turns a", (links) => links.map(({ href, text, rel }) => [href, text, rel]))).toEqual([
    ["https://example.com/?a&b", "e", "noopener noreferrer"],
    ["https://example.com/f.png", "[image: f]", "noopener noreferrer"],
    ["mailto:me@example.com", "me@example.com", "noopener noreferrer"],
  ]);
  expect(
    await page.$$eval("html, #transcript", (all) => all.map((each) => each.scrollWidth - each.clientWidth)),
  ).toEqual([0, 0]);
});

const AS_WRITTEN = String.raw`
3*x*y + 2*x*z
(a+b)*(c+d)*(e+f) and a[i]*b[j]*2
2*-3*4, 0.5*.25*x, n!*k!*2 and 5%*a*b
2*π*r and 长*宽*高
|a|*|b|*|c|
3 * x * y
x**2 + y**2 and 2**-1 + 2**-2
a**b + c**d and (a+b)**(c+d)**e
(x^*, y^*) and (a)_{1} + (b)_{2}
5~10 or 20~30
5 ~ 10, ~5 to 10~ and 1~~2 or 3~~4
~/code and ~/.bashrc~
__init__.py
if __name__ == "__main__" or __FILE__
pkg/__pycache__/a_b_c.pyc and obj.__dict__
_version_.py, _posts_/a and self._cache_
*.py,*.js and *.*
src/*.ts, test_*.py and (lib/*, bin/*)
src/**/*.ts, **/*.js and (a/**, b/**)
/* a comment */ and /** another */
COUNT(*) and COUNT(*), "*" or "*"
f(*args, **kwargs) and g(*args, **kwargs)
^.*foo.*$ and \d+\.\d+
C:\Users\me\.config\_old and \\server\share
handlers[0](event) and m[i][j]
a<b and c>d, List<String>, AT&T and ?a=1&copy=2
\(a_1 * b_1\) and \[ \{x\}_n \, *y* \]
$a*b$, $x^{*}_{i} + y^{*}_{j}$ and $\{1\}$
[1]: https://example.com/source`
  .trim()
  .split("\n");

const RENDERED = [
  ["$$\na\n=\nb \\\\\n- c\n$$", "<p>$$<br>a<br>=<br>b \\\\<br>- c<br>$$</p>"],
  ["2 &times; 3 &le; &frac12;&Delta; &#8594; &amp;times; &nosuch;", "<p>2 × 3 ≤ ½Δ → &amp;times; &amp;nosuch;</p>"],
  ["*a* _b_ **c** __d e__ ~~f~~", "<p><em>a</em> <em>b</em> <strong>c</strong> <strong>d e</strong> <del>f</del></p>"],
  ['***a***, (*b*) and "*c.*"', '<p><em><strong>a</strong></em>, (<em>b</em>) and "<em>c.</em>"</p>'],
  ["**3*x*y** is *2*x at most*", "<p><strong>3*x*y</strong> is <em>2*x at most</em></p>"],
  ["**x**2** and **__init__.py**", "<p><strong>x**2</strong> and <strong>__init__.py</strong></p>"],
  [
    "**H**yper**T**ext, **a**/**b**",
    "<p><strong>H</strong>yper<strong>T</strong>ext, <strong>a</strong>/<strong>b</strong></p>",
  ],
  ["**.env**, **src/** and **/etc**", "<p><strong>.env</strong>, <strong>src/</strong> and <strong>/etc</strong></p>"],
  ["**App**lication and x**y", "<p><strong>App</strong>lication and x**y</p>"],
  ["__Note__ and __it ends.__", "<p><strong>Note</strong> and <strong>it ends.</strong></p>"],
  ["\\[[1](https://example.com/)\\]", '<p>[<a href="https://example.com/">1</a>]</p>'],
  ["这是**重点**内容", "<p>这是<strong>重点</strong>内容</p>"],
  [
    "$5 for **one**, or **$8**/**$9**",
    "<p>$5 for <strong>one</strong>, or <strong>$8</strong>/<strong>$9</strong></p>",
  ],
  ["\\*a\\* snake\\_case", "<p>*a* snake_case</p>"],
  ["`a*b*c | __d__ ~ \\e &times;`", "<p><code>a*b*c | __d__ ~ \\e &amp;times;</code></p>"],
  ["~~~\n$a*b$ __c__\n~~~", "<div><div><button></button></div><pre><code>$a*b$ __c__</code></pre></div>"],
  ["[a*b*c](https://example.com/~a/__b__)", '<p><a href="https://example.com/~a/__b__">a*b*c</a></p>'],
  ["# A\n* b\n\n***\n> c", "<h3>A</h3><ul><li>b</li></ul><hr><blockquote><p>c</p></blockquote>"],
  ["3. a\n2. b", '<ol><li value="3">a</li><li value="2">b</li></ol>'],
  ["1. a\n1. b", '<ol><li value="1">a</li><li value="2">b</li></ol>'],
  [
    "| In ($) | Out ($) |\n|-|-|\n| `a|b` $|x|$ | c<br>d |",
    "<div><table><thead><tr><th>In ($)</th><th>Out ($)</th></tr></thead>" +
      "<tbody><tr><td><code>a|b</code> $|x|$</td><td>c<br>d</td></tr></tbody></table></div>",
  ],
];

/** Runs in the page. Each source as it is shown: its text, and its markup with few attributes. */
const SHOW = `async (sources) => {
  const { MarkdownView } = await import("./page/markdown.js");
  return sources.map((source) => {
    const view = new MarkdownView();
    view.show(source);
    for (const element of view.element.querySelectorAll("*"))
      for (const name of element.getAttributeNames()) if (!["href", "value"].includes(name)) element.removeAttribute(name);
    return { text: view.element.textContent, markup: [...view.element.children].map((block) => block.innerHTML).join("") };
  });
}`;

it("shows sums, ranges, names and entities as they were meant, and renders real Markdown", async () => {
  const page = await openPage((await stubGateway()).url);
  // As a string, because vitest would rewrite the import.
  const show = (sources) => page.evaluate(`(${SHOW})(${JSON.stringify(sources)})`);
  expect((await show(AS_WRITTEN)).map(({ text }) => text)).toEqual(AS_WRITTEN);
  const inItems = await show(AS_WRITTEN.map((line) => `- **So:** ${line} is *it*`));
  expect(inItems.map(({ text }) => text)).toEqual(AS_WRITTEN.map((line) => `So: ${line} is it`));
  const rendered = await show(RENDERED.map(([source]) => source));
  expect(rendered.map(({ markup }) => markup)).toEqual(RENDERED.map(([, markup]) => markup));
});

it("copies a reply or its code, on plain http under another machine's name", async () => {
  const stub = await stubGateway();
  const page = await openPage(stub.url.replace("127.0.0.1", FOREIGN_HOST));
  expect(await page.evaluate(() => isSecureContext)).toBe(false);
  const code = "def __init__(x):\n\treturn 3*x*x  # <b> &amp;";
  const answer = `Use **this**:\n\n\`\`\`python\n${code}\n\`\`\``;
  await exchange(stub, page, "How?", answer);
  expect(await page.textContent("#chat-status")).not.toContain("Copy");

  for (const [what, copied] of [
    ["code", code],
    ["reply", answer],
  ]) {
    await page.getByRole("button", { name: `Copy ${what}` }).click();
    expect(await page.evaluate(() => document.activeElement.ariaLabel)).toMatch(what);
    await page.fill("#prompt", "");
    await page.press("#prompt", "ControlOrMeta+v");
    expect(await page.inputValue("#prompt")).toBe(copied);
  }
});
