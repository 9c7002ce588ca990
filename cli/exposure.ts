import { invalid } from "../shared/errors.js";
import { exposureOf, type Security } from "../shared/wire/channel.js";

/** Refuses early, and with the cure, a ring port that could not be opened. */
export function checkExposure(host: string, security: Security): void {
  const refusal = exposureOf(host, security);
  if (!refusal) return;
  throw invalid(
    `${refusal}: give every machine the same --secret (make one with "ringlet secret"), ` +
      "or pass --insecure on a network that you trust",
  );
}
