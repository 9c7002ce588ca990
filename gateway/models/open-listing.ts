import { invalid, messageOf, RingletError } from "../../shared/errors.js";
import { type AdapterFiles, isAdapterOnDisk, readAdapterFiles } from "../adapters/source.js";
import { type Bases, serveAdapter } from "./served-adapter.js";
import { openServedModel, type ServedModel, type ServingOptions } from "./served-model.js";
import { type Listing, withConfigLine } from "./settings.js";

/** Opens a model or an adapter. A hub id is tried as a model first, since that is what most are. */
export async function openListing(
  listing: Listing,
  options: ServingOptions,
  bases: Bases,
  signal: AbortSignal,
): Promise<ServedModel> {
  const { model: reference, base } = listing.settings;
  let modelError: unknown;
  if (!listing.isAdapter && base === undefined && !isAdapterOnDisk(reference, options.source)) {
    try {
      return await openServedModel(listing, options, signal);
    } catch (error) {
      if (!(error instanceof RingletError && ["invalid", "not_found"].includes(error.kind))) throw error;
      modelError = error;
    }
  }
  let files: AdapterFiles | undefined;
  try {
    files = await readAdapterFiles(reference, options.source, signal);
    if (!files) throw invalid("there is no folder or Hugging Face repository of that name with an adapter_config.json");
    return await serveAdapter(files, listing, options, bases);
  } catch (error) {
    if (modelError && !files) throw modelError;
    const { kind, param, code } = error instanceof RingletError ? error : new RingletError("failed", "");
    const message = `cannot use adapter ${reference}: ${messageOf(error)}`;
    throw withConfigLine(new RingletError(kind, message, { param, code, cause: error }), listing, "model");
  }
}
