import { sum } from "../../shared/sum.js";
import type { Deployment, Download } from "../cluster/deployment.js";
import type { Catalog } from "./catalog.js";

/** Calls `report` whenever nodes have fetched more weights. A model stays in the totals until the others are done too. */
export function watchDownloads(catalog: Catalog, report: (doneBytes: number, totalBytes: number) => void): void {
  const latest = new Map<Deployment, Download>();
  let last: Download | undefined;
  catalog.on("change", () => {
    const deployments = catalog.served.flatMap(({ deployment, draft }) =>
      draft ? [deployment, draft.deployment] : [deployment],
    );
    if (!deployments.some(({ download }) => download)) {
      latest.clear();
      last = undefined;
      return;
    }
    for (const deployment of deployments) if (deployment.download) latest.set(deployment, deployment.download);
    const totalBytes = sum([...latest.values()].map((download) => download.totalBytes));
    const leftBytes = sum(deployments.map(({ download }) => (download ? download.totalBytes - download.doneBytes : 0)));
    const doneBytes = totalBytes - leftBytes;
    if (doneBytes !== last?.doneBytes || totalBytes !== last.totalBytes) report(doneBytes, totalBytes);
    last = { doneBytes, totalBytes };
  });
}
