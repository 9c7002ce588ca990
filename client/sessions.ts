// A session is only its text and pictures. The gateway's prefix cache finds the KV from those, so a session
// outlives any node.
import { randomUUID } from "node:crypto";
import { invalid, RingletError } from "../shared/errors.js";
import { quote } from "../shared/format.js";
import type { ApiInput } from "./messages.js";

const MAX_SESSIONS = 10_000;
const MAX_ID_CHARACTERS = 256;

interface Session {
  readonly model?: string;
  past?: ApiInput;
  /** Set while a call is using the session. */
  call?: AbortController;
}

/** One call's use of a session. */
export interface Turn {
  /** The session so far, and then the call's own input. */
  readonly input: ApiInput;
  readonly model?: string;
  commit(reply: string): void;
}

function joined(past: ApiInput | undefined, next: ApiInput): ApiInput {
  if (past === undefined) return next;
  if (typeof past === "string" && typeof next === "string") return past + next;
  if (typeof past !== "string" && typeof next !== "string") return [...past, ...next];
  throw invalid(
    `this session holds ${typeof past === "string" ? "a string" : "messages"}, and must go on in the same form`,
  );
}

export class Sessions {
  private readonly sessions = new Map<string, Session>();

  create(id: string = randomUUID(), model?: string): string {
    if (typeof id !== "string" || id === "" || id.length > MAX_ID_CHARACTERS)
      throw invalid(`a session's id must be a string of 1 to ${MAX_ID_CHARACTERS} characters`);
    if (this.sessions.has(id)) throw invalid(`session ${quote(id)} already exists`, { code: "session_exists" });
    if (this.sessions.size >= MAX_SESSIONS)
      throw new RingletError("exhausted", `a client holds ${MAX_SESSIONS} sessions at most; destroy some`);
    this.sessions.set(id, { model });
    return id;
  }

  destroy(id: string): void {
    const destroyed = new RingletError("not_found", `session ${quote(id)} was destroyed`, {
      code: "session_not_found",
    });
    this.find(id).call?.abort(destroyed);
    this.sessions.delete(id);
  }

  /** The session is busy until `call` is aborted. */
  begin(id: string, next: ApiInput, call: AbortController): Turn {
    const session = this.find(id);
    if (session.call && !session.call.signal.aborted)
      throw new RingletError("precondition", `session ${quote(id)} has a call in progress`, { code: "session_busy" });
    const input = joined(session.past, next);
    session.call = call;
    return {
      input,
      model: session.model,
      commit(content) {
        session.past = joined(input, typeof input === "string" ? content : [{ role: "assistant", content }]);
      },
    };
  }

  clear(): void {
    this.sessions.clear();
  }

  private find(id: string): Session {
    const session = this.sessions.get(id);
    if (session) return session;
    throw new RingletError("not_found", `there is no session ${quote(id)}`, { code: "session_not_found" });
  }
}
