/** A gateway's own series, by their names and labels, without `ringlet_`. */
export async function metricsOf({ url }: { url: string }): Promise<Record<string, number>> {
  const text = await (await fetch(`${url}/metrics`)).text();
  return Object.fromEntries(
    [...text.matchAll(/^ringlet_(.+) (\S+)$/gm)].map(([, name, value]) => [name, Number(value)]),
  );
}
