// Matchers for the JSON value in a slot. Each is given what comes after the value.
import { isObject } from "../../../shared/is-object.js";
import { avoiding } from "./characters.js";
import { jsonNumber } from "./json-number.js";
import { jsonString } from "./json-string.js";
import { END, either, type Literal, literal, literals, type Matcher, recorded, spaced } from "./matcher.js";
import { canonical, type Schema, schemaOf } from "./schema.js";
import type { ArrayForm, Form, ObjectForm, Slot } from "./slots.js";
import { satisfies } from "./validate.js";

/** Undefined if no value fits, other than those `avoided`. */
export function jsonValue(slot: Slot, next: Matcher, avoided: readonly unknown[] = []): Matcher | undefined {
  const forms = slot.forms;
  const taken = new Set(avoided.map(canonical));
  const listed = forms
    .flatMap((form) => (form.kind === "values" ? form.values : []))
    .filter((value) => taken.size === 0 || !taken.has(canonical(value)))
    .map((value) => ({ bytes: Buffer.from(JSON.stringify(value)), next }));
  const others = forms.map((form) => {
    const excluded = [...form.excluded, ...avoided];
    if (form.checks.length === 0) return formMatcher(form, excluded, next);
    return checked(formMatcher(form, excluded, END), form.checks, next);
  });
  return either([literals(listed), ...others]);
}

/** A value, matched by `inner` up to END, that may close only if it satisfies `schemas`. */
export function checked(inner: Matcher | undefined, schemas: readonly Schema[], next: Matcher): Matcher | undefined {
  return inner && recorded(inner, (value) => (schemas.every((schema) => satisfies(value, schema)) ? next : undefined));
}

function formMatcher(form: Form, avoided: readonly unknown[], next: Matcher): Matcher | undefined {
  switch (form.kind) {
    case "values":
      return undefined;
    case "number":
      return jsonNumber(
        form.rules,
        avoided.filter((value) => typeof value === "number"),
        next,
      );
    case "string": {
      const start = avoiding(
        form.start,
        avoided.filter((value) => typeof value === "string"),
      );
      return start && jsonString(start, next);
    }
    case "array": {
      const start = { count: 0, items: [], rivals: avoided.filter(Array.isArray) };
      return literal(
        "[",
        spaced(() => itemsFrom(form, start, next)),
      );
    }
    case "object": {
      const start = { index: 0, count: 0, extraKeys: [], rivals: avoided.filter(isObject) };
      return literal(
        "{",
        spaced(() => membersFrom(form, start, next)),
      );
    }
  }
}

function afterComma(count: number, matcher: Matcher | undefined): Matcher | undefined {
  return matcher && count > 0
    ? literal(
        ",",
        spaced(() => matcher),
      )
    : matcher;
}

/** A value and what follows it. It is recorded only if `needed`; otherwise `nextFor` is given undefined. */
function valueThen(
  slot: Slot,
  avoided: readonly unknown[],
  needed: boolean,
  nextFor: (value: unknown) => Matcher | undefined,
): Matcher | undefined {
  if (!needed)
    return jsonValue(
      slot,
      spaced(() => nextFor(undefined)),
      avoided,
    );
  const inner = jsonValue(slot, END, avoided);
  return inner && recorded(inner, (value) => spaced(() => nextFor(value)));
}

function equal(a: unknown, b: unknown): boolean {
  return canonical(a) === canonical(b);
}

interface ArraySoFar {
  readonly count: number;
  /** Kept only where later items depend on them. */
  readonly items: readonly unknown[];
  /** Arrays that this one must not equal, and so far does. */
  readonly rivals: readonly unknown[][];
}

const negations = new WeakMap<Schema, Schema>();

function negationOf(schema: Schema): Schema {
  const negation = negations.get(schema) ?? schemaOf({ not: schema });
  negations.set(schema, negation);
  return negation;
}

function itemsFrom(form: ArrayForm, { count, items, rivals }: ArraySoFar, next: Matcher): Matcher | undefined {
  const tallies = form.contains.map((rule) => ({
    ...rule,
    found: items.filter((item) => satisfies(item, rule.schema)).length,
  }));
  const isRival = rivals.some(({ length }) => length === count);
  const canClose = count >= form.min && !isRival && tallies.every(({ found, min }) => found >= min);
  const close = canClose ? literal("]", next) : undefined;
  if (count >= form.max) return close;

  const slot = form.items[Math.min(count, form.items.length - 1)].and(
    tallies.flatMap(({ schema, found, min, max }) => {
      if (found >= max) return negationOf(schema);
      return min - found >= form.max - count ? schema : [];
    }),
  );
  const longer = rivals.filter(({ length }) => length > count);
  const lastChance = count + 1 === form.max ? longer.filter(({ length }) => length === form.max) : [];
  const avoided = [...(form.unique ? items : []), ...lastChance.map((rival) => rival[count])];
  const keeps = form.unique || tallies.length > 0;
  const item = valueThen(slot, avoided, keeps || longer.length > 0, (value) => {
    const still = longer.filter((rival) => equal(rival[count], value));
    return itemsFrom(form, { count: count + 1, items: keeps ? [...items, value] : items, rivals: still }, next);
  });
  return either([close, afterComma(count, item)]);
}

interface ObjectSoFar {
  /** The first listed member that may still be written. */
  readonly index: number;
  readonly count: number;
  readonly extraKeys: readonly string[];
  /** Objects that this one must not equal, and that agree with it so far. */
  readonly rivals: readonly Record<string, unknown>[];
}

function membersFrom(form: ObjectForm, soFar: ObjectSoFar, next: Matcher): Matcher | undefined {
  const { count, extraKeys, rivals } = soFar;
  const left = form.members.slice(soFar.index).filter(({ slot }) => slot.canBeFilled);
  const requiredLeft = left.filter(({ required }) => required).length;
  const sized = (objects: ObjectSoFar["rivals"], size: number): ObjectSoFar["rivals"] =>
    objects.filter((object) => Object.keys(object).length === size);

  function valueFor(key: string, slot: Slot, after: Partial<ObjectSoFar>, isLast: boolean): Matcher | undefined {
    const sharing = rivals.filter((rival) => Object.hasOwn(rival, key));
    const avoided = isLast ? sized(sharing, count + 1).map((rival) => rival[key]) : [];
    return valueThen(slot, avoided, sharing.length > 0, (value) => {
      const still = sharing.filter((rival) => equal(rival[key], value));
      return membersFrom(form, { ...soFar, ...after, count: count + 1, rivals: still }, next);
    });
  }

  const keys: Literal[] = [];
  for (const [at, member] of left.entries()) {
    const { key, slot, required } = member;
    const hasRoom = required || count + requiredLeft < form.max;
    if (hasRoom && (form.extraKeys || count + left.length - at >= form.min)) {
      const isLast = at === left.length - 1 && !form.extraKeys;
      const value = (): Matcher | undefined => valueFor(key, slot, { index: form.members.indexOf(member) + 1 }, isLast);
      const usable = !isLast || rivals.length === 0 || value();
      if (usable) keys.push({ bytes: Buffer.from(`${JSON.stringify(key)}:`), next: spaced(value) });
    }
    if (required) break;
  }
  if (requiredLeft > 0) return afterComma(count, literals(keys));

  const taken = (): string[] => [...form.members.map(({ key }) => key), ...extraKeys];
  const extraKey = form.extraKeys && count < form.max ? jsonValue(form.extraKeys, END, taken()) : undefined;
  const extra =
    extraKey &&
    recorded(extraKey, (written) => {
      const key = String(written);
      const slot = form.slotFor(key);
      const after = { index: form.members.length, extraKeys: [...extraKeys, key] };
      return slot.canBeFilled
        ? literal(
            ":",
            spaced(() => valueFor(key, slot, after, false)),
          )
        : undefined;
    });
  const close = count >= form.min && sized(rivals, count).length === 0 ? literal("}", next) : undefined;
  return either([close, afterComma(count, either([literals(keys), extra]))]);
}
