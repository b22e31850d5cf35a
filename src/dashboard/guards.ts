// What a request must pass before it reaches the store.

import { badRequest, Refusal } from "./refusal.js";

/** Only a script can set a header, and a browser lets another site's script do so only if the server agrees. */
export const TOKEN_HEADER = "x-runstore-token";

/** A message may have 1 MiB, and its text is escaped once more on the way here. */
const MAX_BODY_BYTES = 2 * 1024 * 1024;

const hostOf = (request: Request): string => (request.headers.get("host") ?? new URL(request.url).host).toLowerCase();

/** A site that points its own name at this address counts as the same origin for a browser. Only `Host` gives it away. */
export function checkHost(request: Request, origins: readonly URL[] | undefined): void {
  if (!origins || origins.some(({ host }) => host === hostOf(request))) return;
  throw new Refusal(403, "WRONG_HOST", "the dashboard does not answer under this host name and port");
}

/** Keeps other sites from making a signed-in browser change something. */
export function checkChange(request: Request, origins: readonly URL[] | undefined): void {
  const { headers } = request;
  // Behind a proxy that ends TLS, the scheme that the browser used is unknown.
  const own = origins?.map(({ origin }) => origin) ?? [`http://${hostOf(request)}`, `https://${hostOf(request)}`];
  if (!own.includes(headers.get("origin") ?? "") || !headers.has(TOKEN_HEADER)) {
    const hint = "behind a proxy, pass the Host header on, or list the public address in `origins`";
    throw new Refusal(403, "WRONG_ORIGIN", `a change must come from the dashboard's own page; ${hint}`);
  }
  if (!/^application\/json\s*(;|$)/i.test(headers.get("content-type") ?? ""))
    throw new Refusal(415, "INVALID_ARGUMENT", "the body of a change must be application/json");
}

export async function readBody(request: Request): Promise<unknown> {
  const tooLarge = new Refusal(413, "LIMIT_EXCEEDED", "the request is larger than 2 MiB");
  if (Number(request.headers.get("content-length")) > MAX_BODY_BYTES) throw tooLarge;
  const pieces: Uint8Array[] = [];
  let length = 0;
  for await (const piece of request.body ?? []) {
    length += piece.length;
    if (length > MAX_BODY_BYTES) throw tooLarge;
    pieces.push(piece);
  }
  try {
    return JSON.parse(Buffer.concat(pieces).toString());
  } catch {
    throw badRequest("the request's body is not JSON");
  }
}
