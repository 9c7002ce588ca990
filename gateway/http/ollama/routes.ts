// Ollama's API.
import type { FastifyInstance } from "fastify";
import type { Catalog } from "../../models/catalog.js";
import { chatRoute } from "./chat.js";
import { embedRoutes } from "./embed.js";
import { generateRoute } from "./generate.js";
import { modelRoutes } from "./models.js";

export function ollamaRoutes(app: FastifyInstance, catalog: Catalog): void {
  modelRoutes(app, catalog);
  chatRoute(app, catalog);
  generateRoute(app, catalog);
  embedRoutes(app, catalog);
}
