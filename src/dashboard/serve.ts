// The dashboard on a server of its own, for the person at this machine.

import { createHash, randomBytes, timingSafeEqual } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { messageOf } from "../admin/errors.js";
import { RunStoreError } from "../index.js";
import { TOKEN_HEADER } from "./guards.js";
import { type AnyStore, checkOptions, createDashboard, type DashboardOptions, invalidOption } from "./handler.js";
import { edgesOf, periodFor } from "./periods.js";

export interface ServeOptions extends Pick<DashboardOptions, "readOnly" | "name"> {
  /** The default, 0, takes a free one. */
  port?: number;
}

export interface ServedDashboard extends AsyncDisposable {
  /** Holds the token. Whoever has it and can reach the port may use the dashboard. */
  readonly url: string;
  /** Ends the server and its connections, and leaves the store open. */
  close(): Promise<void>;
}

const LOOPBACK = "127.0.0.1";

/** Hashes have one length, which a comparison in constant time needs. */
const hashOf = (text: string): Buffer => createHash("sha256").update(text).digest();

/** The first overview reads every summary. Asking for it now does that while the person turns to the browser. */
async function warmUp(get: (query: string) => Promise<Response>): Promise<void> {
  const { oldestAt, newestAt } = (await (await get("api=about")).json()) as { oldestAt?: number; newestAt?: number };
  if (oldestAt === undefined || newestAt === undefined) return;
  const edges = edgesOf(periodFor(oldestAt, newestAt, Date.now()), Date.now());
  await get(`api=overview&edge=${edges.join("&edge=")}`);
}

export async function serveDashboard(store: AnyStore, options: ServeOptions = {}): Promise<ServedDashboard> {
  checkOptions(options, ["port", "readOnly", "name"]);
  const { port: wanted = 0, readOnly, name = (store as { dir?: string }).dir } = options;
  if (!Number.isInteger(wanted) || wanted < 0 || wanted > 65_535)
    throw invalidOption("port must be a whole number from 0 to 65535");

  const server = createServer().listen(wanted, LOOPBACK);
  await once(server, "listening").catch((cause) => {
    const why = cause.code === "EADDRINUSE" ? "another program has it" : messageOf(cause);
    throw new RunStoreError("IO_ERROR", `cannot listen on port ${wanted}: ${why}`, { cause });
  });
  const { port } = server.address() as AddressInfo;
  const token = randomBytes(24).toString("base64url");

  // The page holds no data, and a browser fetches it before its script can read the token.
  const authorize = ({ url, headers }: Request): boolean =>
    !new URL(url).searchParams.has("api") || timingSafeEqual(hashOf(headers.get(TOKEN_HEADER) ?? ""), hashOf(token));
  const origins = [LOOPBACK, "localhost"].map((host) => `http://${host}:${port}`);
  const dashboard = createDashboard(store, { authorize, readOnly, origins, name });
  server.on("request", dashboard.node);

  const origin = `http://${LOOPBACK}:${port}`;
  const closing = new AbortController();
  const init = { headers: { [TOKEN_HEADER]: token }, signal: closing.signal };
  const warm = warmUp((query) => dashboard(new Request(`${origin}/?${query}`, init)));

  async function close(): Promise<void> {
    const closed = new Promise((resolve) => server.close(resolve));
    server.closeAllConnections();
    closing.abort();
    await Promise.all([closed, warm]);
  }
  return { url: `${origin}/#token=${token}`, close, [Symbol.asyncDispose]: close };
}
