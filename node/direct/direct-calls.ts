// A node as a layer server: calls that belong to no ring step, each handed to the model that it names.
import { invalid } from "../../shared/errors.js";
import type { PromptRequest, Shard, Tensor, TensorRequest } from "../../shared/generated/node_service.js";
import { PictureReader } from "../../shared/pictures/reader.js";
import { DirectModel, type DirectTarget, shardOf, wrongShard } from "./direct-model.js";

export class DirectCalls {
  /** By served name. One whose layers are gone stays for as long as it remembers sequences that ended with them. */
  private readonly models = new Map<string, DirectModel>();
  private readonly reader = new PictureReader();

  constructor(private readonly idleTimeoutMs: number) {}

  /** Answers calls for these layers until they are unloaded. */
  offer(target: DirectTarget): void {
    const [name] = target.modelIds;
    for (const [otherName, other] of this.models) {
      if (otherName === name) continue;
      // A restarted gateway may serve the same layers under another name.
      if (other.target?.loaded === target.loaded) other.withdraw();
      if (other.isEmpty) this.models.delete(otherName);
    }
    const model = this.models.get(name) ?? new DirectModel(this.idleTimeoutMs, this.reader);
    this.models.set(name, model);
    model.offer(target);
  }

  async sendTensor({ shard, tensor, requestId = "" }: TensorRequest): Promise<Tensor> {
    const asked = required(shard);
    return this.modelFor(asked).sendTensor(asked, requestId, tensor);
  }

  async sendPrompt({ shard, prompt, pictures, requestId = "" }: PromptRequest): Promise<Tensor> {
    const asked = required(shard);
    return this.modelFor(asked).sendPrompt(asked, requestId, prompt, pictures);
  }

  async reset(shard: Shard | undefined): Promise<void> {
    const asked = required(shard);
    return this.modelFor(asked).reset(asked);
  }

  close(): void {
    this.reader.close();
  }

  /** A served name comes before a checkpoint's name, which two models may share. */
  private modelFor(shard: Shard): DirectModel {
    const models = [...this.models.values()];
    const model =
      models.find(({ target }) => target?.modelIds[0] === shard.modelId) ??
      models.find((each) => each.holds(shard)) ??
      models.find((each) => each.expects(shard.modelId));
    if (model) return model;
    throw wrongShard(
      shard,
      models.flatMap(({ target }) => (target ? shardOf(target) : [])),
    );
  }
}

function required(shard: Shard | undefined): Shard {
  if (!shard) throw invalid("the request has no shard");
  return shard;
}
