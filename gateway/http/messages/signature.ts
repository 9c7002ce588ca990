// A thinking block's signature proves nothing here. When the client asks not to see the thinking, the signature carries it,
// since the model must be shown it again with its calls' results.
const SHOWN = "ringlet1";
const HIDDEN = "ringlet1:";

export function signatureFor(hiddenThinking: string | undefined): string {
  return hiddenThinking === undefined ? SHOWN : HIDDEN + Buffer.from(hiddenThinking).toString("base64");
}

export function thinkingIn(signature: string | null | undefined): string {
  return signature?.startsWith(HIDDEN) ? Buffer.from(signature.slice(HIDDEN.length), "base64").toString() : "";
}
