// Sends the requests that tests/reference/record_tasks.py recorded, and compares the replies with its own.
import { expect, vi } from "vitest";
import { decodeFloats } from "../../shared/floats.js";
import { fixture, maxDifference, readJson } from "./fixtures.js";

export const TINY_TASKS = readJson(fixture("tasks-tiny.json"));
export const REAL_TASKS = readJson(fixture("tasks-real.json"));

const dot = (a, b) => a.reduce((total, value, at) => total + value * b[at], 0);
const cosine = (a, b) => dot(a, b) / Math.sqrt(dot(a, a) * dot(b, b));
const floatsIn = (base64) => decodeFloats(Buffer.from(base64, "base64"), "F32");

/** The value without its scores, and the scores in order. */
function apart(value) {
  const scores = [];
  const json = JSON.stringify(value, (key, item) => (key === "score" ? void scores.push(item) : item));
  return { rest: JSON.parse(json), scores };
}

/** All but the numbers must be equal. Gives the worst cosine, and the largest error in a score or a vector's length. */
export async function replay(api, model, { cases }) {
  const worst = { cosine: 1, error: 0 };
  for (const { path, body, reply, vectors } of cases) {
    const label = `${model} ${JSON.stringify({ ...body.parameters, inputs: body.inputs }).slice(0, 160)}`;
    const response = await api.post(path, { ...body, model });
    const answer = await response.json();
    expect(answer.error, label).toBeUndefined();
    if (vectors) {
      expect(answer.data).toHaveLength(vectors.length);
      for (const [index, expected] of vectors.map(floatsIn).entries()) {
        const { embedding } = answer.data[index];
        worst.cosine = Math.min(worst.cosine, cosine(embedding, expected));
        worst.error = Math.max(
          worst.error,
          Math.abs(Math.sqrt(dot(embedding, embedding) / dot(expected, expected)) - 1),
        );
      }
      continue;
    }
    const [got, expected] = [apart(answer), apart(reply)];
    expect(got.rest, label).toEqual(expected.rest);
    worst.error = Math.max(worst.error, maxDifference(got.scores, expected.scores));
  }
  return worst;
}

export function allReady(api) {
  const states = async () => (await api.openai.models.list()).data.map(({ state }) => state);
  return vi.waitFor(async () => expect(new Set(await states())).toEqual(new Set(["ready"])), {
    timeout: 280_000,
    interval: 100,
  });
}
