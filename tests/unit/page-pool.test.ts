import fc from "fast-check";
import { expect, it } from "vitest";
import { PagePool } from "../../gateway/engine/cache/page-pool.js";
import { Prompt, Tokens } from "../../gateway/engine/tokens.js";

const listOf = (ids) => new Tokens(new Prompt(ids));

const PAGE = 2;

/** Runs a text through the pool as the scheduler would, and returns how many of its tokens were cached. */
function visit(pool, tokens) {
  const table = [];
  const cached = pool.adopt(table, listOf(tokens));
  pool.grow(table, Math.ceil(tokens.length / PAGE));
  pool.publish(table, listOf(tokens), tokens.length);
  pool.release(table);
  return cached;
}

it("hands a table only pages that hold its own prefix, and loses none", () => {
  const action = fc.record({
    slot: fc.nat(3),
    tokens: fc.array(fc.nat(1), { minLength: 1, maxLength: 11 }),
    compute: fc.nat(11),
    drop: fc.boolean(),
  });
  fc.assert(
    fc.property(
      fc.integer({ min: 6, max: 16 }),
      fc.array(action, { maxLength: 120, size: "max" }),
      (capacity, actions) => {
        const pool = new PagePool(capacity, PAGE);
        const contents = new Map();
        const slots = [0, 1, 2, 3].map(() => ({ table: [], tokens: [], computed: 0 }));
        const prefix = (tokens, index) => tokens.slice(0, (index + 1) * PAGE).join();
        for (const { slot, tokens, compute, drop } of actions) {
          const own = slots[slot];
          if (drop || own.table.length === 0) {
            pool.release(own.table);
            const cached = pool.cachedTokensOf(listOf(tokens));
            Object.assign(own, { tokens, computed: pool.adopt(own.table, listOf(tokens)) });
            expect(own.computed).toBe(cached);
            if (!pool.grow(own.table, Math.ceil(tokens.length / PAGE))) pool.release(own.table);
          } else {
            const end = Math.min(own.tokens.length, own.computed + compute);
            for (let at = own.computed; at < end; at++)
              contents.set(own.table[Math.floor(at / PAGE)], own.tokens.slice(0, at + 1).join());
            own.computed = Math.max(end, pool.adopt(own.table, listOf(own.tokens)));
            pool.publish(own.table, listOf(own.tokens), end);
          }
          for (const { table, tokens, computed } of slots.filter(({ table }) => table.length > 0)) {
            for (let index = 0; (index + 1) * PAGE <= computed; index++)
              expect(contents.get(table[index])).toBe(prefix(tokens, index));
          }
          expect(pool.free).toBe(capacity - new Set(slots.flatMap(({ table }) => table)).size);
        }
      },
    ),
  );
});

it("evicts the least recently used text first, from its end", () => {
  const pool = new PagePool(7, PAGE);
  const [a, b, c] = [1, 2, 3].map((token) => Array(5).fill(token));
  expect([a, b, a, c].map((text) => visit(pool, text))).toEqual([0, 0, 4, 0]);
  visit(pool, [4, 4, 4]);
  expect([a, c, b].map((text) => pool.cachedTokensOf(listOf(text)))).toEqual([4, 4, 2]);
});

it("always leaves the last token to be computed", () => {
  const pool = new PagePool(8, PAGE);
  visit(pool, [1, 2, 3, 4, 5]);
  expect(visit(pool, [1, 2, 3, 4])).toBe(2);
});
