import { statfs } from "node:fs/promises";
import { RingletError } from "./errors.js";
import { formatBytes, GIB } from "./format.js";

const RESERVE_SHARE = 0.05;
const MIN_RESERVE_BYTES = GIB;
const MAX_RESERVE_BYTES = 10 * GIB;

/** For a prefetch: throws unless writing `bytes` leaves room on the disk for needed downloads and for other programs. */
export async function checkSpareDisk(folder: string, bytes: number): Promise<void> {
  const { bavail, blocks, bsize } = await statfs(folder);
  const reserveBytes = Math.min(MAX_RESERVE_BYTES, Math.max(MIN_RESERVE_BYTES, RESERVE_SHARE * blocks * bsize));
  if (bavail * bsize - bytes >= reserveBytes) return;
  throw new RingletError(
    "exhausted",
    `that would leave under ${formatBytes(reserveBytes)} free on the disk that holds ${folder}`,
  );
}
