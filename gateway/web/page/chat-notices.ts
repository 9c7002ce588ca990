// The lines above the box: why a message failed, and whether the ring can answer now.
import { ApiError } from "./api.js";
import { byId, setText } from "./dom.js";
import { counted } from "./format.js";

const OUTAGE_CODES = ["ring_unavailable", "shutting_down"];
/** What a proxy answers when the gateway behind it does not. */
const PROXY_STATUSES = [502, 503, 504];

interface Failure {
  readonly message: string;
  /** For a failure that is over once the ring is ready: what to say then. */
  readonly afterwards?: string;
}

/** The gateway's sentence is for API clients, and speaks of completion tokens, which nobody asks for here. */
function tooLong(message: string, hasPictures: boolean): string {
  const [, limit, used] = /context length is (\d+) tokens.*\((\d+) in the/.exec(message) ?? [];
  const sizes = used
    ? `This model's maximum context length is ${counted(Number(limit), "token")}, and the conversation takes ${counted(Number(used), "token")}.`
    : message;
  return `${sizes} Shorten the message, ${hasPictures ? "remove a picture, " : ""}or start a new chat.`;
}

function failureOf(error: unknown, hasPictures: boolean): Failure {
  const reconnected = "The connection to the gateway failed, and is back.";
  if (!(error instanceof ApiError))
    return { message: "The connection to the gateway failed.", afterwards: reconnected };
  const { message, status = 0, code } = error;
  if (code === "context_length_exceeded") return { message: tooLong(message, hasPictures) };
  if (code && OUTAGE_CODES.includes(code)) return { message, afterwards: "The ring was down, and is ready again." };
  if (!code && PROXY_STATUSES.includes(status)) return { message, afterwards: reconnected };
  return { message, afterwards: status === 401 ? "" : undefined };
}

export class ChatNotices {
  private failure: Failure | undefined;
  private note = "";
  private outage: string | undefined;

  /** `hasPictures` is about the message that failed. */
  fail(error: unknown, hasPictures: boolean): void {
    this.failure = failureOf(error, hasPictures);
    this.render();
  }

  /** Takes the place of any failure and any earlier note. */
  tell(note: string): void {
    this.failure = undefined;
    this.note = note;
    this.render();
  }

  /** `outage` says why no reply can be had now, and is undefined when one can. */
  setOutage(outage: string | undefined): void {
    const ended = this.outage !== undefined && outage === undefined;
    this.outage = outage;
    if (outage === undefined && this.failure?.afterwards !== undefined) this.tell(this.failure.afterwards);
    else if (ended) this.tell("");
    else this.render();
  }

  private render(): void {
    setText(byId("chat-error", HTMLElement), this.failure?.message ?? "");
    const note = byId("chat-note", HTMLElement);
    // A failure that the outage caused has said it already.
    setText(note, this.failure?.afterwards ? "" : (this.outage ?? this.note));
    note.dataset.tone = this.outage === undefined ? "" : "warn";
  }
}
