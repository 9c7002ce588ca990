// Markdown as DOM nodes, built from marked's tokens. No markup is ever parsed, so a model cannot write any.
import { characterEntities } from "./character-entities.js";
import { copyButton } from "./copy.js";
import { html, setChildren } from "./dom.js";
import { hideLiterals, restoreLiterals } from "./literals.js";
import { Lexer, type MarkedToken, type Token, type Tokens } from "./marked.js";

type Content = Node | string;

const LINK_PROTOCOLS = ["http:", "https:", "mailto:"];
/** A reply's headings go below the page's own. */
const HEADINGS = ["h3", "h4", "h5", "h6"] as const;
/** The lexer resolves numeric references itself. */
const ENTITIES = new Map(Object.entries(characterEntities));

function decode(text: string): string {
  return restoreLiterals(text.replace(/&(\w+);/g, (whole, name) => ENTITIES.get(name) ?? whole));
}

/** What cannot be a working link is shown as it was written, since it may be code, such as `handlers[0](event)`. */
function link(href: string, label: Content[], raw: string): Content {
  const url = URL.canParse(href) ? new URL(href) : undefined;
  if (!url || !LINK_PROTOCOLS.includes(url.protocol)) return restoreLiterals(raw);
  const attributes = { href: url.href, title: url.href, target: "_blank", rel: "noopener noreferrer" };
  return Object.assign(html("a", "", label), attributes);
}

/** For what may be wider than the chat, which a keyboard must be able to scroll. */
function scrollable(element: HTMLElement): HTMLElement {
  return Object.assign(element, { tabIndex: 0 });
}

function codeBlock({ text, lang = "" }: Tokens.Code): Content {
  const code = restoreLiterals(text);
  const head = html("div", "code-head", [restoreLiterals(lang), copyButton("code", () => code)]);
  return html("div", "code", [head, scrollable(html("pre", "", [html("code", "", [code])]))]);
}

/** Items keep the numbers that they were given, as in a countdown, unless all have the same one. */
function list({ ordered, items }: Tokens.List): Content {
  const children = items.map(({ tokens }) => html("li", "", render(tokens)));
  if (!ordered) return html("ul", "", children);
  const numbers = items.map(({ raw }) => Number.parseInt(raw, 10));
  const allSame = new Set(numbers).size === 1;
  for (const [index, item] of children.entries()) item.value = numbers[index] + (allSame ? index : 0);
  const element = html("ol", "", children);
  element.style.setProperty("--digits", String(Math.max(...children.map(({ value }) => String(value).length))));
  return element;
}

/** A cell has no other way to break a line than `<br>`. */
function cell({ header, align, tokens }: Tokens.TableCell): Content {
  const children = tokens.flatMap((token) => (/^<br\s*\/?>$/i.test(token.raw) ? html("br") : render([token])));
  return html(header ? "th" : "td", align ? `align-${align}` : "", children);
}

function table({ header, rows }: Tokens.Table): Content {
  const row = (cells: Tokens.TableCell[]): Content => html("tr", "", cells.map(cell));
  const parts = [html("thead", "", [row(header)]), html("tbody", "", rows.map(row))];
  return scrollable(html("div", "table", [html("table", "", parts)]));
}

function contentOf(token: MarkedToken): Content | Content[] {
  switch (token.type) {
    case "space":
      return [];
    // Models list their sources in the form of definitions, which Markdown would hide.
    case "def":
      return html("p", "verbatim", [restoreLiterals(token.raw.trimEnd())]);
    case "text":
      return token.tokens ? render(token.tokens) : decode(token.text);
    case "escape":
      return token.text;
    case "paragraph":
      return html("p", "", render(token.tokens));
    case "heading":
      return html(HEADINGS[token.depth - 1] ?? "h6", "", render(token.tokens));
    case "blockquote":
    case "strong":
    case "em":
    case "del":
      return html(token.type, "", render(token.tokens));
    case "br":
    case "hr":
      return html(token.type);
    case "codespan":
      return html("code", "", [restoreLiterals(token.text)]);
    case "code":
      return codeBlock(token);
    case "list":
      return list(token);
    case "checkbox":
      return token.checked ? "☑ " : "☐ ";
    case "table":
      return table(token);
    case "link":
      return token.autolink
        ? link(restoreLiterals(token.href), [restoreLiterals(token.text)], token.raw)
        : link(decode(token.href), render(token.tokens), token.raw);
    case "image":
      return link(decode(token.href), [token.text ? `[image: ${decode(token.text)}]` : "[image]"], token.raw);
    case "html":
      return token.block ? html("p", "verbatim", [restoreLiterals(token.raw.trimEnd())]) : restoreLiterals(token.raw);
    default:
      return restoreLiterals(token.raw);
  }
}

function render(tokens: readonly Token[]): Content[] {
  // `Token` also covers the tokens of extensions, and none is installed.
  return (tokens as readonly MarkedToken[]).flatMap(contentOf);
}

/** Shows a text that grows. Blocks that have not changed keep their elements, and so any selection or focus. */
export class MarkdownView {
  readonly element = html("div", "markdown");
  private blocks: { readonly source: string; readonly element: HTMLElement }[] = [];

  show(text: string): void {
    try {
      const tokens = Lexer.lex(hideLiterals(text), { gfm: true, breaks: true });
      // A definition changes the links that came before it.
      const definitions = JSON.stringify(tokens.links);
      this.blocks = tokens.map((token, index) => {
        const source = definitions + token.raw.trimEnd();
        if (this.blocks[index]?.source === source) return this.blocks[index];
        return { source, element: Object.assign(html("div", "", render([token])), { dir: "auto" }) };
      });
    } catch {
      // Nesting that is thousands deep overflows the lexer's stack.
      this.blocks = [{ source: "", element: html("p", "verbatim", [text]) }];
    }
    setChildren(
      this.element,
      this.blocks.map(({ element }) => element),
    );
  }
}
