// A training run on a gateway, through its /train routes.
import { z } from "zod";
import { type GatewayHttp, NO_TIMEOUT } from "../../client/http.js";
import { type ModelCard, modelCard } from "../../shared/model-view.js";
import { PIECE_BYTES, pieceView, savedView, startedView, stepView } from "../../shared/training/views.js";
import type { StoredExample } from "./dataset.js";

export class RemoteRun {
  static async start(http: GatewayHttp, settings: object): Promise<RemoteRun> {
    return new RemoteRun(http, await http.post("/train/start", settings, startedView, NO_TIMEOUT));
  }

  private constructor(
    private readonly http: GatewayHttp,
    readonly started: z.infer<typeof startedView>,
  ) {}

  /** With a learning rate, an optimiser step follows. */
  async loss(batch: readonly StoredExample[], learningRate?: number): Promise<number> {
    const examples = batch.map(({ tokens, targets }) => ({ tokens: [...tokens], targets: [...targets] }));
    return (await this.post("step", { examples, learning_rate: learningRate }, stepView)).loss;
  }

  async download(): Promise<Record<string, Buffer>> {
    const files: Record<string, Buffer> = {};
    for (const [file, bytes] of Object.entries((await this.post("save", {}, savedView)).files)) {
      files[file] = Buffer.alloc(bytes);
      for (let start = 0; start < bytes; start += PIECE_BYTES) {
        files[file].write((await this.post("read", { file, start }, pieceView)).data, start, "base64");
      }
    }
    return files;
  }

  async restore(state: Buffer): Promise<void> {
    for (let start = 0; start < state.length; start += PIECE_BYTES) {
      await this.post("write", { start, data: state.toString("base64", start, start + PIECE_BYTES) }, z.object({}));
    }
  }

  finish(): Promise<ModelCard> {
    return this.post("finish", {}, modelCard);
  }

  /** It does not fail, since a run whose caller has gone frees the nodes by itself. */
  async stop(): Promise<void> {
    await this.http.post("/train/stop", { run: this.started.run }, z.object({})).catch(() => {});
  }

  private post<T>(route: string, body: object, schema: z.ZodType<T>): Promise<T> {
    return this.http.post(`/train/${route}`, { run: this.started.run, ...body }, schema, NO_TIMEOUT);
  }
}
