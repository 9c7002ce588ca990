// Served under this name, as marked is.
export * from "character-entities";
