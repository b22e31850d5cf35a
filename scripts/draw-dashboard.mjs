// Takes the manual's screenshots of the dashboard. Run it with `npm run docs:picture`.
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { openStore } from "runstore";
import { serveDashboard } from "runstore/dashboard";
import { launchChromium } from "../test/browser/chromium.mjs";
import { fillSampleStore, SHOWN_RUN } from "./sample-store.mjs";

const store = await openStore(fs.mkdtempSync(path.join(os.tmpdir(), "runstore-picture-")), { durability: "process" });
const dashboard = await serveDashboard(store, { name: "~/agents/runs" });
const browser = await launchChromium();
try {
  await fillSampleStore(store);
  const page = await browser.newPage({ viewport: { width: 1200, height: 720 }, deviceScaleFactor: 1.5 });
  await page.goto(dashboard.url);
  await page.getByRole("region", { name: "Stuck" }).waitFor();
  await page.screenshot({ path: "docs/dashboard.png" });

  await page.emulateMedia({ colorScheme: "dark" });
  await page.goto(new URL(`#/runs/${SHOWN_RUN}`, dashboard.url).href);
  for (const text of ["edit the code", "Family"]) await page.getByText(text).waitFor();
  await page.screenshot({ path: "docs/dashboard-run.png" });
} finally {
  await browser.close();
  await dashboard.close();
  await store.close();
  fs.rmSync(store.dir, { recursive: true });
}
