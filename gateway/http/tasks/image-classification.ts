import { z } from "zod";
import { invalid } from "../../../shared/errors.js";
import { MAX_PICTURES } from "../../../shared/pictures/limits.js";
import { classifyPictures } from "../../tasks/image-classification.js";
import { encoderFor, MAX_INPUTS } from "../encoders/encoding.js";
import { LazyList } from "../json-reply.js";
import { list } from "../lists.js";
import { oneOrMany, taskRoute } from "./task.js";

const MAX_TEMPLATE_CHARACTERS = 1024;

/** Hugging Face's clients send bare base64, which has no colon. */
const picture = z.string().transform((text) => (text.slice(0, 16).includes(":") ? text : `data:;base64,${text}`));

export const imageClassification = taskRoute({
  name: "zero-shot-image-classification",
  summary: "How well each of some labels fits a picture",
  inputs: oneOrMany(picture, "a picture as base64 or a URL", MAX_PICTURES),
  parameters: z.strictObject({
    candidate_labels: list(z.string(), { min: 1, max: MAX_INPUTS }).nullish(),
    hypothesis_template: z
      .string()
      .max(MAX_TEMPLATE_CHARACTERS)
      .refine((template) => template.split("{}").length === 2, "it must have one {}, where a label goes")
      .nullish(),
  }),
  picturePaths: /^inputs(\.\d+)?$/,
  async answer({ items, many }, { candidate_labels, hypothesis_template }, served, request) {
    if (!candidate_labels) {
      const param = "parameters.candidate_labels";
      throw invalid(`Missing required parameter: '${param}'.`, { param, code: "missing_required_parameter" });
    }
    const encoder = encoderFor(served, request);
    const { allowance, closed: signal } = request;
    const sources = items.map((url, index) => ({ url, param: many ? `inputs[${index}]` : "inputs" }));
    const results = await classifyPictures(encoder, {
      pictures: (await served.pictures?.open(sources, { allowance, owner: allowance, signal })) ?? [],
      labels: candidate_labels,
      template: hypothesis_template ?? "This is a photo of {}.",
      positions: served.checkpoint.spec.maxPositions,
    });
    const lists = results.map((labels) => new LazyList(labels));
    return many ? lists : lists[0];
  },
});
