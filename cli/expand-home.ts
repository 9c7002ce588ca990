import { homedir } from "node:os";

/** For a path that no shell has seen, such as one in a file or typed in a chat. */
export function expandHome(path: string): string {
  return path.replace(/^~(?=[/\\]|$)/, () => homedir());
}
