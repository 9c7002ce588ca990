import { RingletError } from "../shared/errors.js";

export function shuttingDown(): RingletError {
  return new RingletError("unavailable", "The server is shutting down.", { code: "shutting_down" });
}
