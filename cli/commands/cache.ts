import { Command } from "@commander-js/extra-typings";
import { type CachedModel, listCache, removeCached } from "../../node/weights/cache-catalog.js";
import { invalid } from "../../shared/errors.js";
import { formatBytes, quote } from "../../shared/format.js";
import { sum } from "../../shared/sum.js";
import { cacheFlags, sourceSettings, withGroups } from "../options.js";
import { Terminal, table } from "../terminal.js";

const UNNAMED = "(unnamed)";

function rowOf({ id, name = UNNAMED, commit, bytes, layers }: CachedModel): string[] {
  const forms = Object.entries(layers).map(([form, count]) => `${count} as ${form}`);
  return [name, commit?.slice(0, 7) ?? "-", id, formatBytes(bytes), forms.join(", ") || "none"];
}

function matching(all: readonly CachedModel[], wanted: string): CachedModel[] {
  const found = all.filter(({ id, name }) => id === wanted || name?.toLowerCase() === wanted.toLowerCase());
  if (found.length > 0) return found;
  const near = all.find(({ name }) => name?.toLowerCase().includes(wanted.toLowerCase()))?.name;
  const hint = near ? `did you mean ${near}?` : 'give a name or an id from "ringlet cache ls"';
  throw invalid(`${quote(wanted)} is not in the cache, so nothing was removed; ${hint}`);
}

export function cacheCommand(): Command {
  const list = withGroups(new Command("ls"), [cacheFlags])
    .alias("list")
    .description("list the cached models")
    .option("--json", "print them as JSON")
    .action(async (values) => {
      const { cacheDir } = sourceSettings(values);
      const all = await listCache(cacheDir);
      if (values.json) return console.log(JSON.stringify(all.map(({ paths, ...model }) => model)));
      if (all.length === 0) return new Terminal().say(`The cache at ${cacheDir} is empty`);
      new Terminal().say(
        ...table([["MODEL", "COMMIT", "ID", "SIZE", "LAYERS"], ...all.map(rowOf)]),
        `${formatBytes(sum(all.map(({ bytes }) => bytes)))} in ${cacheDir}`,
      );
    });

  const remove = withGroups(new Command("rm"), [cacheFlags])
    .alias("remove")
    .description("remove models from the cache")
    .argument("[models...]", "names, which remove every version, or ids")
    .option("--all", "remove every model")
    .action(async (names, values) => {
      if (names.length > 0 === Boolean(values.all)) throw invalid("name the models to remove, or give --all alone");
      const all = await listCache(sourceSettings(values).cacheDir);
      for (const model of values.all ? all : new Set(names.flatMap((name) => matching(all, name)))) {
        await removeCached(model);
        new Terminal().say(`Removed ${model.name ?? UNNAMED} (${model.id}), ${formatBytes(model.bytes)}`);
      }
    });

  return new Command("cache").description("list or remove converted models").addCommand(list).addCommand(remove);
}
