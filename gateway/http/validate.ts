// From a parsed body to a value that a schema vouches for, or to an error in OpenAI's words.
import type { z } from "zod";
import { invalid, type RingletError } from "../../shared/errors.js";
import { quote } from "../../shared/format.js";

type Issue = z.core.$ZodIssue;

/** Of a union's branches, the one that got furthest into the value is the one that the client meant. */
function deepest(issue: Issue): Issue {
  if (issue.code !== "invalid_union") return issue;
  const branches = issue.errors.map(([first]) => deepest(first));
  const depth = (branch: Issue): number => 2 * branch.path.length + Number(branch.code !== "invalid_type");
  const best = branches.reduce<Issue | undefined>((a, b) => (a && depth(a) >= depth(b) ? a : b), undefined);
  return best && depth(best) > 0 ? { ...best, path: [...issue.path, ...best.path] } : issue;
}

function explain(issue: Issue): RingletError {
  const unknown = issue.code === "unrecognized_keys" ? issue.keys.slice(0, 1) : [];
  const param = [...issue.path, ...unknown].reduce<string>(
    (path, key) => (typeof key === "number" ? `${path}[${key}]` : `${path}${path && "."}${String(key).slice(0, 64)}`),
    "",
  );
  const fail = (code: string, message: string): RingletError => invalid(message, { param, code });
  if (unknown.length > 0) return fail("unknown_parameter", `Unknown parameter: '${param}'.`);
  if (param === "") return invalid("The request body must be a JSON object.", { code: "invalid_type" });
  if (issue.code === "custom")
    return fail(issue.params?.code ?? "invalid_value", `Invalid '${param}': ${issue.message}.`);
  if (issue.input === undefined || issue.input === null) {
    return fail("missing_required_parameter", `Missing required parameter: '${param}'.`);
  }
  const got = quote(issue.input);
  if (issue.code === "too_small" || issue.code === "too_big") {
    const limit = issue.code === "too_small" ? `at least ${issue.minimum}` : `at most ${issue.maximum}`;
    if (typeof issue.input !== "number") {
      const unit = issue.origin === "string" ? "characters" : "items";
      return fail("invalid_value", `Invalid '${param}': expected ${limit} ${unit}.`);
    }
    const kind = issue.message === "decimal" ? "decimal" : "integer";
    const side = issue.code === "too_small" ? "below_min" : "above_max";
    return fail(`${kind}_${side}_value`, `Invalid '${param}': expected a value of ${limit}, but got ${got}.`);
  }
  if (issue.code === "invalid_type") {
    return fail("invalid_type", `Invalid type for '${param}': expected ${issue.expected}, but got ${got}.`);
  }
  if (issue.code === "invalid_union" && issue.errors.length > 0) {
    return fail("invalid_type", `Invalid type for '${param}': ${issue.message}, but got ${got}.`);
  }
  return fail("invalid_value", `Invalid value for '${param}': ${got}. ${issue.message}.`);
}

export function validate<T>(schema: z.ZodType<T>, body: unknown): T {
  const result = schema.safeParse(body, { reportInput: true });
  if (result.success) return result.data;
  throw explain(deepest(result.error.issues[0]));
}
