export function describeBrokenLink(from: string, to: string, where: string, why: string): string {
  return `${from} cannot reach ${to} at ${where}: ${why}; open that port in any firewall between them, or start ${to} with --advertise HOST[:PORT]`;
}
