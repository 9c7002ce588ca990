import { messageOf } from "../../shared/errors.js";

// ONNX Runtime's errors carry no code, so these go by the words that its allocators, Dawn and CUDA use.

export function isOutOfMemory(error: unknown): boolean {
  return /out ?of ?memory|OUT_OF_(DEVICE|HOST)_MEMORY|failed to allocate|allocation failed|bad_alloc|ALLOC_FAILED/i.test(
    messageOf(error),
  );
}

/** A CUDA context belongs to the process, so only a new process can have a working one. */
export function isDeviceLost(error: unknown): boolean {
  const lost = /device\]?[ _](is |was )?(lost|removed|hung)|CUDA failure|cudaError|CUBLAS failure/i;
  return !isOutOfMemory(error) && lost.test(messageOf(error));
}
