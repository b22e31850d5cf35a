// Every answer is made here, so that none lacks the headers that keep a run's text from being run or framed.

import { jsonReplacer } from "../index.js";

export const POLICY = "default-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

const HEADERS = {
  // `no-transform` and `x-accel-buffering` keep compression and nginx from holding back the stream of changes.
  "cache-control": "no-store, no-transform",
  "x-accel-buffering": "no",
  "content-security-policy": `${POLICY}; sandbox`,
  "cross-origin-opener-policy": "same-origin",
  "cross-origin-resource-policy": "same-origin",
  "referrer-policy": "same-origin",
  "x-content-type-options": "nosniff",
};

type Body = ConstructorParameters<typeof Response>[0];

export const respond = (body: Body, headers: Record<string, string>, status = 200): Response =>
  new Response(body, { status, headers: { ...HEADERS, ...headers } });

export const json = (value: unknown, status = 200): Response =>
  respond(JSON.stringify(value, jsonReplacer), { "content-type": "application/json" }, status);

export const attachment = (body: Body): Response =>
  respond(body, { "content-type": "application/octet-stream", "content-disposition": "attachment" });

/** Takes the next piece only when the client has room for it, and ends `pieces` if the client goes away. */
export function streamOf(pieces: AsyncIterable<Uint8Array>, stop?: () => void): Body {
  const iterator = pieces[Symbol.asyncIterator]();
  return new ReadableStream({
    async pull(controller) {
      const { done, value } = await iterator.next();
      if (done) controller.close();
      else controller.enqueue(value);
    },
    async cancel() {
      stop?.();
      await iterator.return?.();
    },
  });
}
