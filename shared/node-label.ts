/** How a sentence names a node: "node attic", but "node-2" for one whose name already says what it is. */
export function nodeLabel(name: string): string {
  return /^node(?![a-z])/i.test(name) ? name : `node ${name}`;
}
