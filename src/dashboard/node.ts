// From Node's request and response to those of Fetch.

import type { IncomingMessage, ServerResponse } from "node:http";
import { pipeline } from "node:stream/promises";
import { streamOf } from "./responses.js";

export type NodeHandler = (request: IncomingMessage, response: ServerResponse) => void;

/** What Express adds. */
type Incoming = IncomingMessage & { originalUrl?: string; body?: unknown };

function bodyOf(incoming: Incoming) {
  if (incoming.method === "GET" || incoming.method === "HEAD") return undefined;
  // A body parser that came first has read the stream.
  if (incoming.readableEnded) {
    const { body } = incoming;
    return typeof body === "string" || Buffer.isBuffer(body) ? body.toString() : JSON.stringify(body);
  }
  // Giving up on a body that is too large must leave the socket open for the answer.
  return streamOf(incoming.iterator({ destroyOnReturn: false }));
}

function requestOf(incoming: Incoming, signal: AbortSignal): Request {
  const { method, headers: given, originalUrl = incoming.url } = incoming;
  const headers = new Headers();
  for (const [name, value] of Object.entries(given)) {
    // HTTP/2 has pseudo-headers.
    if (!name.startsWith(":")) headers.set(name, String(value));
  }
  const host = given.host ?? String(given[":authority"] ?? "");
  headers.set("host", host);
  const url = `${new URL(`http://${host}`).origin}${originalUrl}`;
  return new Request(url, { method, headers, signal, body: bodyOf(incoming), duplex: "half" } as RequestInit);
}

export function toNode(handle: (request: Request, nodeRequest: IncomingMessage) => Promise<Response>): NodeHandler {
  async function serve(incoming: IncomingMessage, outgoing: ServerResponse): Promise<void> {
    const gone = new AbortController();
    const request = requestOf(incoming, gone.signal);
    outgoing.once("close", () => gone.abort());
    const { status, headers, body } = await handle(request, incoming);
    outgoing.statusCode = status;
    for (const [name, value] of headers) outgoing.setHeader(name, value);
    if (headers.has("set-cookie")) outgoing.setHeader("set-cookie", headers.getSetCookie());
    await pipeline(body ?? [], outgoing);
    // A request that is garbage no longer passes an abort on, so it is used here, after the answer has ended.
    if (request.body) incoming.resume();
  }
  // Either the request is not one that Fetch can express, or the answer broke off.
  return (incoming, outgoing) =>
    void serve(incoming, outgoing).catch(() =>
      outgoing.headersSent ? outgoing.destroy() : outgoing.writeHead(400).end(),
    );
}
