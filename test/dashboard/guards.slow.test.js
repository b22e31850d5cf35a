import fs from "node:fs";
import http from "node:http";
import path from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { createDashboard, serveDashboard } from "../../dist/dashboard.js";
import { CHANGES, DOWNLOADS, READS } from "../../src/dashboard/api/routes.js";
import { aRun } from "../support/kit.js";
import { asyncStore, failureOf } from "../support/stores.js";
import { addressOf, CHANGE_HEADERS, mount, ORIGIN } from "./kit.js";

const GETS = [...Object.keys(READS), ...Object.keys(DOWNLOADS)];

async function withRun() {
  const store = await asyncStore();
  await store.saveRun(aRun("job", { status: "failed" }));
  await store.writeOutput("job", "page.html", "<script>document.title = 'ran'</script>");
  return store;
}

async function served(options) {
  const store = await withRun();
  const dashboard = await serveDashboard(store, options);
  onTestFinished(() => dashboard.close());
  const { port, origin, hash } = new URL(dashboard.url);
  const own = { ...CHANGE_HEADERS, origin, "x-runstore-token": hash.slice("#token=".length) };
  /** A header that is undefined is left out. */
  const statusOf = (method, query, changed = {}, body = method === "POST" ? "{}" : undefined) =>
    new Promise((resolve, reject) => {
      const headers = Object.fromEntries(
        Object.entries({ ...own, ...changed }).filter(([, value]) => value !== undefined),
      );
      const request = http.request({ host: "127.0.0.1", port, method, path: `/?${query}`, headers }, (response) => {
        resolve(response.statusCode);
        response.destroy();
      });
      request.on("error", reject).end(body);
    });
  return { store, dashboard, port, statusOf };
}

describe("on a server of its own", () => {
  test("the address is on loopback, with a new token each time", async () => {
    const urls = [(await served()).dashboard.url, (await served()).dashboard.url];
    for (const url of urls) expect(url).toMatch(/^http:\/\/127\.0\.0\.1:\d+\/#token=[\w-]{32}$/);
    expect(new URL(urls[0]).hash).not.toBe(new URL(urls[1]).hash);
  });

  test("every call needs the token, and only the empty page does not", async () => {
    const { statusOf } = await served();
    for (const token of [undefined, "", "x".repeat(32)]) {
      const headers = { "x-runstore-token": token };
      for (const api of GETS) expect(await statusOf("GET", `api=${api}&id=job`, headers), api).toBe(401);
      for (const api of Object.keys(CHANGES))
        expect(await statusOf("POST", `api=${api}&id=job`, headers), api).toBe(401);
      expect(await statusOf("GET", "", headers)).toBe(200);
    }
    expect(await statusOf("GET", "api=run&id=job")).toBe(200);
  });

  test("another Host is refused, for the page, a read, the stream and a change", async () => {
    const { statusOf, port } = await served();
    for (const host of [
      `other.test:${port}`,
      `localhost.other.test:${port}`,
      "127.0.0.1",
      `127.0.0.1:${Number(port) + 1}`,
    ]) {
      for (const query of ["", "api=runs", "api=changes"]) expect(await statusOf("GET", query, { host })).toBe(403);
      expect(await statusOf("POST", "api=remove&id=job", { host, origin: `http://${host}` })).toBe(403);
    }
    expect(await statusOf("GET", "api=runs", { host: `LOCALHOST:${port}` })).toBe(200);
    expect(await statusOf("GET", "api=runs", { host: "not a host" })).toBe(400);
  });

  test("a change needs the page's own origin, JSON and POST", async () => {
    const { statusOf, store, port } = await served();
    const remove = "api=remove&id=job";
    for (const origin of [undefined, "null", "http://other.test", "http://127.0.0.1", `https://127.0.0.1:${port}`])
      expect(await statusOf("POST", remove, { origin })).toBe(403);
    expect(await statusOf("POST", remove, { "content-type": "text/plain" })).toBe(415);
    expect(await statusOf("POST", remove, {}, "{")).toBe(400);
    expect(await statusOf("GET", remove)).toBe(404);
    for (const method of ["PUT", "PATCH", "DELETE", "OPTIONS", "HEAD"])
      expect(await statusOf(method, remove)).toBe(405);
    expect(await store.loadRun("job")).toBeDefined();
    expect(await statusOf("POST", remove)).toBe(200);
    expect(await store.loadRun("job")).toBeUndefined();
  });

  test("a body past the limit is refused, whether or not it states its length", async () => {
    const { statusOf, store } = await served();
    const body = JSON.stringify({ name: "note", padding: "x".repeat(2 * 1024 * 1024) });
    expect(await statusOf("POST", "api=send&id=job", {}, body)).toBe(413);
    expect(await statusOf("POST", "api=send&id=job", { "transfer-encoding": "chunked" }, body)).toBe(413);
    expect(await store.listMessages("job")).toEqual([]);
  });

  test("a read-only one refuses every change", async () => {
    const { statusOf } = await served({ readOnly: true });
    for (const api of Object.keys(CHANGES)) expect(await statusOf("POST", `api=${api}&id=job`), api).toBe(403);
  });

  test("a misspelt option, a bad port and a taken one are named", async () => {
    const { store, port } = await served();
    const messageFor = async (options) => (await failureOf(() => serveDashboard(store, options))).message;
    expect(await messageFor({ readonly: true })).toMatch(/no option "readonly"/);
    expect(await messageFor({ readOnly: "yes" })).toMatch(/readOnly must be true or false/);
    expect(await messageFor({ port: 70_000 })).toMatch(/port must be/);
    expect(await messageFor({ port: Number(port) })).toBe(`cannot listen on port ${port}: another program has it`);
  });
});

describe("mounted", () => {
  test("it does not start without `authorize`", async () => {
    const store = await asyncStore();
    for (const options of [undefined, {}, { authorize: true }])
      expect(() => createDashboard(store, options)).toThrow(/needs `authorize`/);
  });

  test("only `true` lets a request in, and a response is passed on", async () => {
    const store = await withRun();
    const answerWith = (verdict) => mount(store, { authorize: async () => verdict }).handler(new Request(ORIGIN));
    for (const verdict of [false, undefined, "no", 1, {}]) expect((await answerWith(verdict)).status).toBe(401);
    expect((await answerWith(Response.redirect(`${ORIGIN}/login`))).headers.get("location")).toBe(`${ORIGIN}/login`);
  });

  test("an error of `authorize` goes to the log, and not to the visitor", async () => {
    const log = vi.spyOn(console, "error").mockImplementation(() => undefined);
    onTestFinished(() => log.mockRestore());
    const error = new Error("the sessions are in db-7");
    const response = await mount(await withRun(), { authorize: () => Promise.reject(error) }).get("runs");
    expect([response.status, (await response.text()).includes("db-7")]).toEqual([500, false]);
    expect(log.mock.calls[0]).toContain(error);
  });

  test("a change must come from the host that it is sent to, or from one of `origins`", async () => {
    const store = await withRun();
    async function statusOf(options, changed) {
      const headers = Object.entries({ ...CHANGE_HEADERS, ...changed }).filter(([, value]) => value !== undefined);
      return (
        await mount(store, options).handler(
          new Request(addressOf("pin", { id: "job" }), { method: "POST", headers, body: "{}" }),
        )
      ).status;
    }
    const origin = "https://public.test";
    expect(await statusOf({}, { origin: "https://ops.test" })).toBe(200);
    expect(await statusOf({}, { "x-runstore-token": undefined })).toBe(403);
    expect(await statusOf({}, { origin })).toBe(403);
    expect(await statusOf({ origins: [origin] }, { origin })).toBe(403);
    expect(await statusOf({ origins: [origin, ORIGIN] }, { origin })).toBe(200);
  });

  test("no read changes a file", async () => {
    const store = await withRun();
    const files = () =>
      fs
        .readdirSync(store.dir, { recursive: true })
        .map((name) => [name, fs.statSync(path.join(store.dir, name)).mtimeMs]);
    const before = files();
    const { get } = mount(await asyncStore(store.dir));
    for (const api of GETS) {
      const response = await get(api, { id: "job", name: "page.html", edge: 1e12, status: "failed", action: "retry" });
      expect(response.status, api).toBe(200);
      await response.body.cancel();
    }
    expect(files()).toEqual(before);
  });

  test("the page may run only its own script, and an output is never a page", async () => {
    const { handler, get } = mount(await withRun());
    const policy = (await handler(new Request(ORIGIN))).headers.get("content-security-policy");
    expect(policy).toMatch(
      /^default-src 'none';.*frame-ancestors 'none'; script-src 'sha256-[^' ]+'; style-src 'sha256-[^' ]+';/,
    );
    const { headers } = await get("downloadOutput", { id: "job", name: "page.html" });
    expect(Object.fromEntries(headers)).toMatchObject({
      "content-type": "application/octet-stream",
      "content-disposition": "attachment",
      "x-content-type-options": "nosniff",
      "content-security-policy": expect.stringContaining("sandbox"),
    });
    expect([...headers.keys()].filter((name) => name.startsWith("access-control"))).toEqual([]);
  });
});
