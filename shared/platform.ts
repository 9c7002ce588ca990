// Which GPU backends onnxruntime-node's binaries have, by operating system and processor.

export type Platform = Pick<NodeJS.Process, "platform" | "arch">;

/** Why no driver or library could make this backend work here, and what to use instead. */
export function missingBackend(kind: "cuda" | "webgpu", { platform, arch }: Platform = process): string | undefined {
  if (platform === "linux" && arch !== "x64") {
    return "onnxruntime-node has neither CUDA nor WebGPU for Linux on Arm; use --device cpu";
  }
  if (kind === "cuda" && platform !== "linux") {
    return "onnxruntime-node has CUDA libraries for Linux x64 only; use --device webgpu";
  }
  return undefined;
}
