// One Chromium for all the tests, and for each test a store, a dashboard and a tab of its own.
import assert from "node:assert/strict";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { after } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { openStore } from "runstore";
import { serveDashboard } from "runstore/dashboard";
import { launchChromium } from "./chromium.mjs";

/** A limit against hangs, not a measure of speed. */
const PATIENCE_MS = 30_000;

const root = fs.mkdtempSync(path.join(os.tmpdir(), "runstore-browser-"));
const browser = await launchChromium();
after(async () => {
  await browser.close();
  fs.rmSync(root, { recursive: true, force: true });
});

export const newDir = () => fs.mkdtempSync(path.join(root, "store-"));

export async function newStore(t, dir = newDir()) {
  const store = await openStore(dir, { durability: "process", onWarning: () => undefined });
  t.after(() => store.close());
  return store;
}

/** The test fails if the page throws, breaks its content security policy, or asks anything of another origin. */
export async function openTab(t, url, options) {
  const context = await browser.newContext({
    viewport: { width: 1200, height: 800 },
    reducedMotion: "reduce",
    ...options,
  });
  context.setDefaultTimeout(PATIENCE_MS);
  const page = await context.newPage();
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("console", (message) => /Content Security|Trusted/i.test(message.text()) && faults.push(message.text()));
  page.on("request", (request) => new URL(request.url()).origin === new URL(url).origin || faults.push(request.url()));
  t.after(async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(url);

  const byRole = (role) => (name) => page.getByRole(role, { name, exact: typeof name === "string" });
  return {
    page,
    link: byRole("link"),
    button: byRole("button"),
    region: byRole("region"),
    go: (address) => page.goto(new URL(`#/${address}`, url).href),
    sees: (text, within = page) => within.getByText(text).first().waitFor(),
    /** Waits until the list of runs has just these ids, in any order. */
    lists: (...ids) =>
      eventually(async () => (await page.locator("tbody [data-row]").allTextContents()).sort(), ids.sort()),
  };
}

export async function openDashboard(t, store, options, tabOptions) {
  const dashboard = await serveDashboard(store, options);
  t.after(() => dashboard.close());
  return { dashboard, ...(await openTab(t, dashboard.url, tabOptions)) };
}

export async function eventually(look, expected) {
  for (const deadline = Date.now() + PATIENCE_MS; ; await sleep(25)) {
    const found = await look();
    try {
      return assert.deepEqual(found, expected);
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

export async function stateOf(store, runId) {
  const run = await store.getSummary(runId);
  return run?.substatus ?? run?.status;
}

export const save = (store, runId, status, more) => store.saveRun({ runId, flowName: "build", status, ...more });
