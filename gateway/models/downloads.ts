import { sum } from "../../shared/sum.js";
import type { Catalog } from "./catalog.js";

/** Calls `report` whenever nodes have fetched more weights, with the totals over every model that is on its way. */
export function watchDownloads(catalog: Catalog, report: (doneBytes: number, totalBytes: number) => void): void {
  let last = { doneBytes: 0, totalBytes: 0 };
  catalog.on("change", () => {
    const downloads = catalog.served.flatMap(({ deployment }) => deployment.download ?? []);
    const doneBytes = sum(downloads.map((download) => download.doneBytes));
    const totalBytes = sum(downloads.map((download) => download.totalBytes));
    const isNews = doneBytes !== last.doneBytes || totalBytes !== last.totalBytes;
    last = { doneBytes, totalBytes };
    if (isNews && downloads.length > 0) report(doneBytes, totalBytes);
  });
}
