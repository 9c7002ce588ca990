import { InferenceSession } from "onnxruntime-node";
import type { Graph } from "../graph/graph.js";

export interface SessionSettings {
  readonly threads: number;
  /** The folder that the graph's external tensors are in. */
  readonly folder?: string;
}

export function createSession(graph: Graph, { threads, folder }: SessionSettings): Promise<InferenceSession> {
  return InferenceSession.create(graph.encode(), {
    intraOpNumThreads: threads,
    // Errors arrive as exceptions; logging them as well would print each twice.
    logSeverityLevel: 4,
    // Shapes differ from step to step, so a plan for each would only accumulate.
    enableMemPattern: false,
    extra: {
      session: {
        // Idle threads must not spin on cores that the next node, on the same machine, needs.
        force_spinning_stop: "1",
        ...(folder && { model_external_initializers_file_folder_path: folder }),
      },
    },
  });
}
