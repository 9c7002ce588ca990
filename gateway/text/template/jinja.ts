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

function pythonRepr(value: unknown): string {
  if (value === null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (typeof value === "string") return `'${value}'`;
  if (Array.isArray(value)) return `[${value.map(pythonRepr).join(", ")}]`;
  if (typeof value !== "object") return String(value);
  const members = Object.entries(value).map(([key, item]) => `'${key}': ${pythonRepr(item)}`);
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
  else wrap(node, "operand", FILTER_GUARDS.get(String(isNode(callee) ? callee.value : value)));
}

function guard(node: Node): void {
  const { type, filter, test, iterable, property } = node;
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
}
