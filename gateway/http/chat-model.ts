import type { FastifyRequest } from "fastify";
import { invalid } from "../../shared/errors.js";
import { quote } from "../../shared/format.js";
import type { Catalog } from "../models/catalog.js";
import type { ServedModel } from "../models/served-model.js";
import type { Conversation } from "./content.js";
import { requestedModel } from "./requested-model.js";

function whyBlind({ checkpoint: { manifest }, root }: ServedModel): string {
  if (manifest.textOnly) return ", since it is served with --no-pictures or 'pictures: false'";
  if (manifest.companions || !manifest.config.vision_config) return "";
  return `, since an earlier release downloaded only its text model; run \`ringlet pull ${root} --upgrade\` and load it again`;
}

/** As `requestedModel`. A conversation with pictures needs one that sees. */
export function chatModel(
  catalog: Catalog,
  request: FastifyRequest,
  name: string | null | undefined,
  { attachments }: Conversation,
): ServedModel {
  const [picture] = attachments.pictures;
  const seeing = picture && catalog.firstFor("vision");
  const served = requestedModel(catalog, request, name || seeing?.name, "completion");
  if (!picture || served.capabilities.includes("vision")) return served;
  const instead = seeing ? `Ask for the model ${quote(seeing.name)}.` : "No model that is served here can.";
  const message = `The model ${quote(served.name)} cannot see pictures${whyBlind(served)}. ${instead}`;
  throw invalid(message, { param: picture.param, code: "image_input_unsupported" });
}
