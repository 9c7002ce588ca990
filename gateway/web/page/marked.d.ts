// The gateway serves the package under this name: resolving "marked" in a browser would take an inline import map.
export * from "marked";
