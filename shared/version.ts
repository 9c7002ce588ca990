export const VERSION = "0.1.0";

/** Raised when a gateway and a node of different releases can no longer work together. */
export const PROTOCOL = 10;
