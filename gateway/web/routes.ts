// Serves the page at `/`.
import type { FastifyInstance } from "fastify";

export function pageRoutes(app: FastifyInstance): void {
  app.get("/", { config: { open: true } }, () => "Ringlet");
}
