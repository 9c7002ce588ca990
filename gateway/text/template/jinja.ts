// Templates are written for Python's Jinja, which forgives a missing value where @huggingface/jinja throws: a parameter
// with no type, say, or a default of null. So the parsed template is rewritten to guard those places.
import { parse, Template, tokenize } from "@huggingface/jinja";

type Node = Record<string, unknown>;

const AS_TEXT = "python_text(VALUE | default('') | tojson)";
const AS_LIST = "VALUE | default([], true)";
const FILTER_GUARDS = new Map([
  ["string", AS_TEXT],
  ["trim", AS_TEXT],
  ["upper", AS_TEXT],
  ["lower", AS_TEXT],
  ["length", AS_LIST],
  ["list", AS_LIST],
  ["selectattr", AS_LIST],
  ["items", "VALUE | default({})"],
]);

/** Methods of one argument. The library's strips ignore theirs, and its lists cannot change, as some of Kimi's must. */
const METHODS = new Map([
  ["strip", "python_strip(VALUE, ARGUMENT, 'strip')"],
  ["lstrip", "python_strip(VALUE, ARGUMENT, 'lstrip')"],
  ["rstrip", "python_strip(VALUE, ARGUMENT, 'rstrip')"],
  ["append", "python_extend(VALUE, [ARGUMENT])"],
  ["pop", "[VALUE[ARGUMENT], python_remove(VALUE, ARGUMENT)][0]"],
]);

const ESCAPES = new Map([
  ["\n", "\\n"],
  ["\r", "\\r"],
  ["\t", "\\t"],
  ["\\", "\\\\"],
]);

function pythonString(text: string): string {
  const escaped = text.replace(/[\n\r\t\\]/g, (character) => ESCAPES.get(character) ?? character);
  return text.includes("'") && !text.includes('"') ? `"${escaped}"` : `'${escaped.replaceAll("'", "\\'")}'`;
}

function pythonRepr(value: unknown): string {
  if (value === null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (typeof value === "string") return pythonString(value);
  if (Array.isArray(value)) return `[${value.map(pythonRepr).join(", ")}]`;
  if (typeof value !== "object") return String(value);
  const members = Object.entries(value).map(([key, item]) => `${pythonString(key)}: ${pythonRepr(item)}`);
  return `{${members.join(", ")}}`;
}

const HELPERS = {
  /** Python's `str`. Helpers get the library's own wrappers for lists and objects, so the value comes as JSON. */
  python_text(json: string): string {
    const value: unknown = JSON.parse(json);
    return typeof value === "string" ? value : pythonRepr(value);
  },
  python_without(items: string, others: string): unknown[] {
    const unwanted = new Set<unknown>(JSON.parse(others));
    return JSON.parse(items).filter((item: unknown) => !unwanted.has(item));
  },
  python_upper_all: (items: string): string[] => JSON.parse(items).map((item: unknown) => String(item).toUpperCase()),
  python_strip(text: string, characters: string, method: string): string {
    let [start, end] = [0, text.length];
    while (method !== "rstrip" && start < end && characters.includes(text[start])) start++;
    while (method !== "lstrip" && start < end && characters.includes(text[end - 1])) end--;
    return text.slice(start, end);
  },
  /** These two change the library's own array. */
  python_extend(list: unknown[], items: unknown[]): void {
    list.push(...items);
  },
  python_remove(list: unknown[], index: number): void {
    list.splice(index, 1);
  },
  /** Any other key finds nothing. */
  python_key: (key: unknown): unknown => (typeof key === "string" || typeof key === "number" ? key : "\0"),
};

function isNode(value: unknown): value is Node {
  return typeof value === "object" && value !== null;
}

/** Calls `visit` on every node, children first. */
function walk(value: unknown, visit: (node: Node) => void): void {
  if (!isNode(value)) return;
  for (const child of value instanceof Map ? value.values() : Object.values(value)) walk(child, visit);
  visit(value);
}

/** Parses `source`, and puts each of `parts` where its name stands. */
function expression(source: string, parts: Node): unknown {
  const [root] = parse(tokenize(`{{ ${source} }}`)).body;
  walk(root, (parent) => {
    for (const [key, child] of Object.entries(parent))
      if (isNode(child) && child.type === "Identifier") parent[key] = parts[String(child.value)] ?? child;
  });
  return root;
}

/** Replaces `node[field]` with `source`, in which VALUE stands for what was there. */
function wrap(node: Node, field: string, source: string | undefined): void {
  if (source !== undefined) node[field] = expression(source, { VALUE: node[field] });
}

function guardFilter(node: Node, { value, callee, args }: Node): void {
  const [test, others] = Array.isArray(args) ? args : [];
  // The library has no `reject`, which Qwen3-Coder's first template uses.
  if (isNode(callee) && callee.value === "reject" && test?.value === "in")
    Object.assign(
      node,
      expression("python_without(VALUE | tojson, OTHERS | tojson)", { VALUE: node.operand, OTHERS: others }),
    );
  // Nor does it map a filter over a list, as Gemma 4's does for a list of types.
  else if (isNode(callee) && callee.value === "map" && test?.value === "upper")
    Object.assign(node, expression("python_upper_all(VALUE | tojson)", { VALUE: node.operand }));
  else wrap(node, "operand", FILTER_GUARDS.get(String(isNode(callee) ? callee.value : value)));
}

function guardMethod(node: Node, { object, property }: Node): void {
  const name = isNode(property) ? String(property.value) : "";
  const args = Array.isArray(node.args) ? node.args : [];
  const source = METHODS.get(name);
  // The library would take a parameter named `items` for the method.
  if (name === "items") Object.assign(node, expression("VALUE | items", { VALUE: object }));
  else if (source && args.length === 1) Object.assign(node, expression(source, { VALUE: object, ARGUMENT: args[0] }));
}

function guard(node: Node): void {
  const { type, filter, test, iterable, property, callee } = node;
  if (type === "CallExpression" && isNode(callee)) guardMethod(node, callee);
  if (type === "FilterExpression" && isNode(filter)) guardFilter(node, filter);
  if (type === "TestExpression" && isNode(test) && test.value === "iterable")
    wrap(node, "operand", "VALUE | default([])");
  if (type === "For" && isNode(iterable)) {
    if (iterable.type === "SelectExpression") wrap(iterable, "lhs", AS_LIST);
    else wrap(node, "iterable", AS_LIST);
  }
  if (type === "MemberExpression" && node.computed && isNode(property) && !/Literal|Slice/.test(String(property.type)))
    wrap(node, "property", "python_key(VALUE)");
  for (const block of [node.body, node.alternate, node.defaultBlock].filter(Array.isArray)) {
    for (const [index, printed] of block.entries())
      if (["Identifier", "MemberExpression"].includes(printed.type))
        block[index] = expression(AS_TEXT, { VALUE: printed });
  }
}

export class Jinja {
  private readonly template: Template;

  constructor(source: string) {
    this.template = new Template(source);
    walk(this.template.parsed, guard);
  }

  render(variables: Record<string, unknown>): string {
    return this.template.render({ ...variables, ...HELPERS });
  }

  /** Whether the template takes these variables, and writes `text` for them. */
  writes(text: string, variables: Record<string, unknown>): boolean {
    try {
      return this.render(variables).includes(text);
    } catch {
      return false;
    }
  }
}
