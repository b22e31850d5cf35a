// The dashboard as one function from a request to a response.
//
// It never looks at the path, and so works under any prefix. `GET ?api=<name>` reads, `POST ?api=<name>` changes, and a
// GET without `api` gives the page.

import type { IncomingMessage } from "node:http";
import { fieldsOf } from "../admin/phases.js";
import { type RunStore, RunStoreError } from "../index.js";
import { type Call, Fields } from "./api/call.js";
import { CHANGES, DOWNLOADS, READS } from "./api/routes.js";
import { Tallies } from "./api/tallies.js";
import { page } from "./document.js";
import { checkChange, checkHost, readBody } from "./guards.js";
import { type NodeHandler, toNode } from "./node.js";
import { describeError, Refusal } from "./refusal.js";
import { json } from "./responses.js";

// biome-ignore lint/suspicious/noExplicitAny: the dashboard shows a store whatever its runs, events and messages are.
export type AnyStore = RunStore<any, any, any>;

export interface DashboardOptions {
  /**
   * Sees every request. Only `true` lets it in. A `Response`, such as a redirect to a login, is sent as it is.
   * Through `handler.node` it also gets Node's request, with whatever your middleware has put there.
   */
  authorize(request: Request, nodeRequest?: IncomingMessage): boolean | Response | Promise<boolean | Response>;
  /** Refuses every change, and shows no button for one. */
  readOnly?: boolean;
  /** The only addresses that it answers at, such as `https://ops.example.com`. */
  origins?: readonly string[];
  /** What the page calls the store. */
  name?: string;
}

export interface Dashboard {
  (request: Request): Promise<Response>;
  /** For `node:http` and Express. */
  readonly node: NodeHandler;
}

export const invalidOption = (message: string): RunStoreError => new RunStoreError("INVALID_ARGUMENT", message);

/** A misspelt `readOnly` must not leave the store open to changes. */
export function checkOptions(options: { readOnly?: unknown }, known: readonly string[]): void {
  const unknown = Object.keys(options).find((name) => !known.includes(name));
  if (unknown !== undefined)
    throw invalidOption(`the dashboard has no option ${JSON.stringify(unknown)}; it has ${known.join(", ")}`);
  if (typeof (options.readOnly ?? false) !== "boolean") throw invalidOption("readOnly must be true or false");
}

function parseOrigins(origins: readonly string[]): URL[] {
  const isOrigin = (text: string): boolean => /^https?:\/\//i.test(text) && URL.canParse(text);
  if (Array.isArray(origins) && origins.every(isOrigin)) return origins.map((origin) => new URL(origin));
  throw invalidOption("origins must be a list of addresses such as https://ops.example.com");
}

function routeIn<Route>(routes: Record<string, Route>, name: string): Route {
  if (Object.hasOwn(routes, name)) return routes[name] as Route;
  throw new Refusal(404, "NOT_FOUND", "the dashboard has no such call for this method");
}

export function createDashboard(store: AnyStore, options: DashboardOptions): Dashboard {
  if (typeof options?.authorize !== "function")
    throw invalidOption("a mounted dashboard needs `authorize`, a function that says who may use it");
  checkOptions(options, ["authorize", "readOnly", "origins", "name"]);
  const { authorize, readOnly = false, name } = options;
  const origins = options.origins === undefined ? undefined : parseOrigins(options.origins);
  const shared = { store, readOnly, storeName: name, tallies: new Tallies(store) };

  async function answer(request: Request, nodeRequest?: IncomingMessage): Promise<Response> {
    checkHost(request, origins);
    let verdict: boolean | Response;
    try {
      verdict = await authorize(request, nodeRequest);
    } catch (error) {
      // Its message is for the host's log, and not for someone who has not been let in.
      console.error("runstore dashboard: authorize failed:", error);
      throw new Refusal(500, "AUTHORIZE_FAILED", "the server could not tell who you are");
    }
    if (typeof fieldsOf(verdict).arrayBuffer === "function") return verdict as Response;
    if (verdict !== true) throw new Refusal(401, "UNAUTHORIZED", "you are not signed in");

    const params = new URL(request.url).searchParams;
    const api = params.get("api");
    const call: Call = { ...shared, params: new Fields(params), signal: request.signal };
    if (api === null && (request.method === "GET" || request.method === "HEAD")) return page();
    if (api !== null && request.method === "GET") {
      return Object.hasOwn(DOWNLOADS, api) ? routeIn(DOWNLOADS, api)(call) : json(await routeIn(READS, api)(call));
    }
    if (api === null || request.method !== "POST") throw new Refusal(405, "NOT_FOUND", "the method is not allowed");
    checkChange(request, origins);
    if (readOnly) throw new Refusal(403, "READ_ONLY", "this dashboard is read-only");
    return json(await routeIn(CHANGES, api)(call, Fields.ofBody(await readBody(request))));
  }

  async function handle(request: Request, nodeRequest?: IncomingMessage): Promise<Response> {
    try {
      return await answer(request, nodeRequest);
    } catch (error) {
      const { status, ...rest } = describeError(error);
      return json({ error: rest }, status);
    }
  }

  // Frameworks pass a Fetch handler further arguments of their own.
  return Object.assign((request: Request) => handle(request), { node: toNode(handle) });
}
