// A slot is a place for one JSON value. It works out, when first asked, the forms that the value may take.
import { Automaton } from "./automaton.js";
import { type Case, casesOf, typesOf } from "./cases.js";
import { type Characters, Texts } from "./characters.js";
import { type Expression, sequence } from "./expression.js";
import { jsonNumber, type NumberRules } from "./json-number.js";
import { END } from "./matcher.js";
import { Pattern } from "./pattern.js";
import { NEVER, type Schema, schemaOf, type Type } from "./schema.js";
import { STRING_FORMATS } from "./string-formats.js";
import { satisfies, schemaForItem, schemasForKey } from "./validate.js";

export interface Member {
  readonly key: string;
  readonly slot: Slot;
  readonly required: boolean;
}

export interface ArrayForm {
  readonly kind: "array";
  readonly min: number;
  readonly max: number;
  readonly unique: boolean;
  readonly contains: readonly NonNullable<Schema["contains"]>[];
  /** The last stands for all later items too. */
  readonly items: readonly Slot[];
}

export interface ObjectForm {
  readonly kind: "object";
  readonly min: number;
  readonly max: number;
  /** In the order in which they are written. */
  readonly members: readonly Member[];
  /** For keys that are not listed, which come last. */
  readonly extraKeys?: Slot;
  /** The slots that `slotFor` combines for such keys. */
  readonly extraValues: readonly Slot[];
  slotFor(key: string): Slot;
}

type Kind =
  | { readonly kind: "values"; readonly values: readonly unknown[] }
  | { readonly kind: "number"; readonly rules: NumberRules }
  | { readonly kind: "string"; readonly start: Characters }
  | ArrayForm
  | ObjectForm;

export type Form = Kind & {
  readonly excluded: readonly unknown[];
  /** What the value must satisfy to close. */
  readonly checks: readonly Schema[];
};

const STRING = schemaOf({ types: ["string"] });

function greatest(parts: readonly Schema[], keyword: keyof Schema & `min${string}`, floor = 0): number {
  return parts.reduce((most, part) => Math.max(most, part[keyword] ?? floor), floor);
}

function least(parts: readonly Schema[], keyword: keyof Schema & `max${string}`): number {
  return parts.reduce((fewest, part) => Math.min(fewest, part[keyword] ?? Infinity), Infinity);
}

/** The slots that a form cannot be written without. */
function needsOf(form: Form): Slot[] {
  if (form.kind === "object") return form.members.filter(({ required }) => required).map(({ slot }) => slot);
  return form.kind === "array" ? form.items.slice(0, form.min) : [];
}

export class Slot {
  private allForms: readonly Form[] | undefined;
  private fillable: boolean | undefined;

  constructor(
    private readonly slots: Slots,
    readonly schemas: readonly Schema[],
  ) {}

  /** The forms in which a whole value can be written. */
  get forms(): Form[] {
    return this.candidates.filter((form) => needsOf(form).every((slot) => slot.canBeFilled));
  }

  /** A slot may need itself, so the slots below it are searched again for as long as more turn out to be fillable. */
  get canBeFilled(): boolean {
    while (this.fillable === undefined) {
      const visited = new Set<Slot>();
      let progressed = false;
      const visit = (slot: Slot): boolean => {
        if (slot.fillable !== undefined || visited.has(slot)) return slot.fillable ?? false;
        visited.add(slot);
        if (!slot.candidates.some((form) => needsOf(form).every(visit))) return false;
        slot.fillable = true;
        progressed = true;
        return true;
      };
      visit(this);
      if (!progressed) for (const slot of visited) slot.fillable = false;
    }
    return this.fillable;
  }

  /** The path of the innermost schema that keeps this slot from being filled. */
  get obstacle(): string | undefined {
    const chain = new Set<Slot>([this]);
    for (const slot of chain) {
      const inner = slot.candidates.flatMap(needsOf).find(({ canBeFilled }) => !canBeFilled);
      if (inner) chain.add(inner);
    }
    return [...chain].flatMap(({ schemas }) => schemas.find(({ path }) => path)?.path ?? []).at(-1);
  }

  and(schemas: readonly Schema[]): Slot {
    return this.slots.for([...this.schemas, ...schemas]);
  }

  private get candidates(): readonly Form[] {
    this.allForms ??= casesOf(this.schemas).flatMap((each) => this.slots.formsOf(each));
    return this.allForms;
  }
}

/** The slots of one grammar, each made once. */
export class Slots {
  private readonly slots = new Map<string, Slot>();
  private readonly texts = new Map<string, Texts>();

  for(schemas: readonly Schema[]): Slot {
    const distinct = [...new Set(schemas)];
    const key = distinct.map(({ id }) => id).join();
    const slot = this.slots.get(key) ?? new Slot(this, distinct);
    this.slots.set(key, slot);
    return slot;
  }

  formsOf({ parts, checks }: Case): Form[] {
    const valid = (value: unknown): boolean => [...parts, ...checks].every((schema) => satisfies(value, schema));
    const listing = (candidates: readonly unknown[]): Form[] => {
      const values = candidates.filter(valid);
      return values.length > 0 ? [{ kind: "values", values, excluded: [], checks: [] }] : [];
    };
    const listed = parts.find(({ values }) => values)?.values;
    if (listed) return listing([...listed.values()]);

    const excluded = parts.flatMap((part) => [...(part.excluded?.values() ?? [])]);
    return writtenTypes(parts).flatMap((type) => {
      if (type === "null" || type === "boolean") return listing(type === "null" ? [null] : [true, false]);
      const kind = this.kindOf(type, parts);
      return kind ? { ...kind, excluded, checks: [...checks, ...parts.filter((part) => needsCheck(part, type))] } : [];
    });
  }

  private kindOf(type: Type, parts: readonly Schema[]): Kind | undefined {
    if (type === "object") return this.object(parts);
    if (type === "array") return this.array(parts);
    if (type === "string") {
      // A format only steers, so it gives way to a pattern or a length that contradicts it.
      const format = parts.find((part) => STRING_FORMATS.has(part.format ?? ""))?.format;
      const start = this.string(parts, format) ?? this.string(parts, undefined);
      return start && { kind: "string", start };
    }
    const steps = [...parts.flatMap(({ multipleOf }) => multipleOf ?? []), ...(type === "integer" ? [1] : [])];
    const rules = { minimum: greatest(parts, "minimum", -Infinity), maximum: least(parts, "maximum"), steps };
    return jsonNumber(rules, [], END) && { kind: "number", rules };
  }

  private string(parts: readonly Schema[], format: string | undefined): Characters | undefined {
    const wanted = parts.flatMap(({ pattern }) => pattern ?? []);
    const forbidden = parts.flatMap(({ forbiddenPattern: pattern }) => (pattern?.exact ? pattern : []));
    const key = JSON.stringify([format, wanted.map(({ given }) => given), forbidden.map(({ given }) => given)]);
    let texts = this.texts.get(key);
    if (!texts) {
      if (format) wanted.push(new Pattern(`^${STRING_FORMATS.get(format)}$`));
      const absent = forbidden.map(({ search }): Expression => ({ kind: "lookahead", item: search, negated: true }));
      texts = new Texts(new Automaton(sequence([...wanted.map(({ search }) => search), ...absent])), true);
      this.texts.set(key, texts);
    }
    return texts.start(greatest(parts, "minLength"), least(parts, "maxLength"));
  }

  private array(parts: readonly Schema[]): ArrayForm | undefined {
    const listed = Math.max(0, ...parts.map(({ prefixItems }) => prefixItems?.length ?? 0));
    const contains = parts.flatMap((part) => part.contains ?? []);
    const items = Array.from({ length: listed + 1 }, (_, index) => {
      const schemas = parts.flatMap((part) => schemaForItem(part, index) ?? []);
      return this.for(schemas.length > 0 ? schemas : parts.flatMap((part) => part.unevaluatedItems ?? []));
    });
    const min = Math.max(greatest(parts, "minItems"), ...contains.map((each) => each.min));
    // A tuple that says nothing of further items is not meant to have any.
    const isTuple = listed > 0 && items[listed].schemas.length === 0 && contains.length === 0;
    const max = Math.min(least(parts, "maxItems"), isTuple ? Math.max(listed, min) : Infinity);
    const unique = parts.some(({ uniqueItems }) => uniqueItems);
    return min <= max ? { kind: "array", min, max, unique, contains, items } : undefined;
  }

  private object(parts: readonly Schema[]): ObjectForm | undefined {
    const required = new Set(parts.flatMap((part) => part.required ?? []));
    const properties = parts.flatMap((part) => [...(part.properties ?? [])]);
    const names = parts.flatMap(({ propertyNames }) => propertyNames ?? []);
    const unevaluated = parts.flatMap((part) => part.unevaluatedProperties ?? []);
    const slotFor = (key: string): Slot => {
      if (!names.every((schema) => satisfies(key, schema))) return this.for([NEVER]);
      const schemas = parts.flatMap((part) => schemasForKey(part, key));
      return this.for(schemas.length > 0 ? schemas : unevaluated);
    };
    const keys = new Set([...properties.map(([key]) => key), ...required]);
    const members = [...keys].map((key) => ({ key, slot: slotFor(key), required: required.has(key) }));
    const [min, max] = [greatest(parts, "minProperties"), least(parts, "maxProperties")];

    // A model that is free to invent keys does so, so where some are listed, others must be asked for.
    const asksForMore = parts.some((part) => part.additionalProperties ?? part.patternProperties);
    const listsNone = properties.every(([, schema]) => schema === NEVER);
    const open = asksForMore || unevaluated.length > 0 || listsNone || min > members.length;
    const rules = open ? keyRules(parts) : [NEVER];
    const extraKeys = rules.includes(NEVER) ? undefined : this.for([STRING, ...names, ...rules]);
    if (Math.max(min, required.size) > max || (!extraKeys && min > members.length)) return undefined;
    const extraValues = parts
      .flatMap((part) => [part.additionalProperties ?? [], part.patternProperties?.map(([, schema]) => schema) ?? []])
      .flat()
      .map((schema) => this.for([schema]));
    return { kind: "object", min, max, members, extraKeys, extraValues, slotFor };
  }
}

/** A schema with no `type` is written as the types that its keywords speak of. */
function writtenTypes(parts: readonly Schema[]): Type[] {
  const allowed = typesOf(parts);
  const stated = parts.some(({ types, path }) => types && path);
  const implied = stated ? [] : allowed.filter((type) => parts.some((part) => part.implied?.includes(type)));
  const types = implied.length > 0 ? implied : allowed;
  return types.includes("number") ? types.filter((type) => type !== "integer") : types;
}

function needsCheck(part: Schema, type: Type): boolean {
  if (type === "string") return part.pattern?.exact === false || part.forbiddenPattern?.exact === false;
  if (type === "array") return Boolean(part.excluded ?? part.unevaluatedItems ?? part.contains);
  return type === "object" && Boolean(part.excluded ?? part.unevaluatedProperties);
}

/** What a key that is not listed must satisfy for any value to be allowed after it. */
function keyRules(parts: readonly Schema[]): Schema[] {
  const matching = (owners: readonly Schema[]): Schema => {
    const patterns = owners.flatMap(({ patternProperties = [] }) => patternProperties.map(([pattern]) => pattern));
    return patterns.length > 0 ? schemaOf({ anyOf: patterns.map((pattern) => schemaOf({ pattern })) }) : NEVER;
  };
  const evaluatesAll = parts.some(({ additionalProperties }) => additionalProperties);
  return parts.flatMap((part) => [
    ...(part.additionalProperties === NEVER ? [matching([part])] : []),
    ...(part.unevaluatedProperties === NEVER && !evaluatesAll ? [matching(parts)] : []),
    ...(part.patternProperties ?? [])
      .filter(([, schema]) => schema === NEVER)
      .map(([forbiddenPattern]) => schemaOf({ forbiddenPattern })),
  ]);
}
