import { writeFile } from "node:fs/promises";
import { Command } from "@commander-js/extra-typings";
import { codeOf } from "../../shared/errors.js";
import { generateSecret } from "../../shared/wire/secret.js";
import { Terminal } from "../terminal.js";

export function secretCommand(): Command<[string | undefined]> {
  return new Command("secret")
    .description("generate a secret for a ring")
    .argument("[file]", "write it here, readable only by you, unless the file exists (default: print it)")
    .action(async (file) => {
      const terminal = new Terminal();
      if (file === undefined) return terminal.say(generateSecret());
      try {
        await writeFile(file, `${generateSecret()}\n`, { flag: "wx", mode: 0o600 });
        terminal.say(`Wrote a new secret to ${file}`);
      } catch (error) {
        if (codeOf(error) !== "EEXIST") throw error;
        terminal.say(`${file} exists and was left as it is`);
      }
    });
}
