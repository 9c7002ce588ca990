import type { FastifyRequest } from "fastify";
import { invalid } from "../../shared/errors.js";
import { quote } from "../../shared/format.js";
import type { Catalog } from "../models/catalog.js";
import type { ServedModel } from "../models/served-model.js";
import { picturesIn, piecesOf } from "../text/chat.js";
import { Attachments, type Conversation } from "./content.js";
import { requestedModel } from "./requested-model.js";

const UNSEEN = "[A picture, which you cannot see.]";

function whyBlind({ checkpoint: { manifest }, root }: ServedModel): string {
  if (manifest.textOnly) return ", since it is served with --no-pictures or 'pictures: false'";
  if (manifest.companions || !manifest.config.vision_config) return "";
  return `, since an earlier release downloaded only its text model; run \`ringlet pull ${root} --upgrade\` and load it again`;
}

/** An agent keeps a result in its history, so refusing the picture would end its work for good. */
function withoutPictures<Given extends Conversation>(conversation: Given): Given {
  const { messages, attachments } = conversation;
  const told = messages.map((message) => {
    const pieces = piecesOf(message.content, attachments.mark);
    return { ...message, content: pieces.map((piece) => (typeof piece === "number" ? UNSEEN : piece)).join("") };
  });
  return { ...conversation, messages: told, attachments: new Attachments() };
}

/** As `requestedModel`, with the conversation as that model can take it. A user's picture needs one that sees. */
export function chatModel<Given extends Conversation>(
  catalog: Catalog,
  request: FastifyRequest,
  name: string | null | undefined,
  conversation: Given,
): { served: ServedModel; conversation: Given } {
  const { messages, attachments } = conversation;
  const seeing = attachments.pictures.length > 0 ? catalog.firstFor("vision") : undefined;
  const served = requestedModel(catalog, request, name || seeing?.name, "completion");
  if (attachments.pictures.length === 0 || served.capabilities.includes("vision")) return { served, conversation };
  const users = messages.filter(({ role }) => role === "user");
  const [index] = picturesIn({ messages: users, pictureMark: attachments.mark });
  if (index === undefined) return { served, conversation: withoutPictures(conversation) };
  const instead = seeing ? `Ask for the model ${quote(seeing.name)}.` : "No model that is served here can.";
  const message = `The model ${quote(served.name)} cannot see pictures${whyBlind(served)}. ${instead}`;
  throw invalid(message, { param: attachments.pictures[index].param, code: "image_input_unsupported" });
}
