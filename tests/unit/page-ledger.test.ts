import fc from "fast-check";
import { expect, it } from "vitest";
import { PageLedger, ZERO_PAGE } from "../../shared/page-ledger.js";

it("never shares, loses or invents a page", () => {
  const action = fc.record({ table: fc.nat(4), grow: fc.option(fc.nat(9)) });
  fc.assert(
    fc.property(
      fc.integer({ min: 1, max: 20 }),
      fc.array(action, { maxLength: 80, size: "max" }),
      (capacity, actions) => {
        const ledger = new PageLedger(capacity);
        const tables = [[], [], [], [], []];
        for (const { table, grow } of actions) {
          const before = [...tables[table]];
          const fits = tables.flat().length + grow <= capacity;
          if (grow === null) ledger.release(tables[table]);
          else {
            expect(ledger.grow(tables[table], before.length + grow)).toBe(fits);
            expect(tables[table]).toHaveLength(before.length + (fits ? grow : 0));
            expect(tables[table].slice(0, before.length)).toEqual(before);
          }
          const held = tables.flat();
          expect(new Set(held).size).toBe(held.length);
          expect(held.every((page) => page !== ZERO_PAGE && page <= capacity)).toBe(true);
          expect([ledger.used, ledger.free]).toEqual([held.length, capacity - held.length]);
        }
      },
    ),
  );
});

it("refuses to release a page twice", () => {
  const ledger = new PageLedger(4);
  const table = [];
  ledger.grow(table, 2);
  ledger.release([...table]);
  expect(() => ledger.release(table)).toThrow("not held");
});
