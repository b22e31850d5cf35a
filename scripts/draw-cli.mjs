// Draws docs/cli.svg from what the command really prints for a made-up store. Run it with `npm run docs:picture`.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { fileURLToPath } from "node:url";
import { openStoreSync } from "runstore";
import stringWidth from "string-width";

const COMMANDS = ["ls --since 4h", "show 7c41", "stats --by day"];
const [COLUMNS, CELL, LINE, MARGIN] = [104, 8.4, 20, 20];
const COLORS = {
  0: "#d8dee9",
  1: "#ffffff",
  2: "#8b96a8",
  31: "#f47b7b",
  32: "#7fd18b",
  33: "#e8c66a",
  35: "#cf94e8",
  36: "#6cc7e0",
};
const [SECOND, MINUTE, HOUR] = [1000, 60_000, 3_600_000];

function fill(dir) {
  const store = openStoreSync(dir);
  function save(runId, flowName, status, agoMs, tookMs, more) {
    const updatedAt = Date.now() - agoMs;
    const createdAt = updatedAt - tookMs;
    store.saveRun({ runId, flowName, status, createdAt, updatedAt, ...more?.(createdAt) }, { keepUpdatedAt: true });
  }
  save("release-mk2uy3-7c41d2", "release", "failed", 12 * MINUTE, 204 * SECOND, (start) => {
    const phase = (status, from, to) => ({ status, startedAt: start + from * SECOND, endedAt: start + to * SECOND });
    const phases = {
      fetch: phase("done", 0, 18),
      build: phase("done", 18, 112),
      lint: phase("done", 18, 57),
      test: { ...phase("failed", 112, 204), error: "2 of 418 tests failed" },
      publish: { status: "skipped" },
    };
    return { commit: "9fceb02", phases };
  });
  save("nightly-mk2t0c-51aa08", "nightly", "completed", HOUR, 372 * SECOND);
  const spend = (runId, usd) => store.updateRun(runId, (run) => run, { keepUpdatedAt: true, add: { usd } });
  spend("release-mk2uy3-7c41d2", 1.84);
  for (const [slot, usd] of [4.12, 9.37, 2.6].entries()) {
    save(`nightly-${slot}`, "nightly", "completed", (slot + 1) * 24 * HOUR, 6 * MINUTE);
    spend(`nightly-${slot}`, usd);
  }
  function claim(runId, flowName) {
    store.enqueue({ runId, flowName, createdAt: Date.now() - 48 * SECOND });
    return store.claimNext();
  }
  claim("deploy-mk2v9q-e90b17", "deploy").suspend({ message: "approval" });
  claim("review-mk2va1-03f6c9", "review").requeue({ error: "rate limited", runAt: Date.now() + 5.5 * MINUTE });
  store.writeOutput(
    "release-mk2uy3-7c41d2",
    "test.log",
    "running 418 tests\nFAIL checkout > applies a coupon only once\n",
  );
  store.close();
}

function transcript(dir) {
  const asTerminal = new URL("../test/cli/as-terminal.mjs", import.meta.url).href;
  const command = fileURLToPath(new URL("../dist/cli.js", import.meta.url));
  const env = { RUNSTORE_DIR: dir, COLUMNS, TERM: "xterm", TZ: "UTC" };
  const run = (line) =>
    execFileSync(process.execPath, ["--import", asTerminal, command, ...line.split(" ")], { env, stdio: "pipe" });
  const parts = COMMANDS.map((line) => `\u001b[2m$\u001b[0m \u001b[1mrunstore ${line}\u001b[0m\n${run(line)}`);
  return parts.join("\n").trimEnd().split("\n");
}

const escapeXml = (text) => text.replace(/[&<>]/g, (char) => `&#${char.charCodeAt(0)};`);
const px = (value) => Number(value.toFixed(1));

/** Each word is put at its own column, so the picture lines up in whatever font the viewer has. */
function* shapesOf(line, row) {
  const y = MARGIN + row * LINE;
  let [column, color] = [0, COLORS[0]];
  for (const [piece, code] of line.matchAll(/\p{Cc}\[(\d+)m|█+| +|[^\p{Cc}█ ]+/gu)) {
    const cells = code ? 0 : stringWidth(piece);
    const [x, width] = [px(MARGIN + column * CELL), px(cells * CELL)];
    column += cells;
    if (code) color = COLORS[code];
    else if (piece[0] === "█")
      yield `<rect x="${x}" y="${y + 4}" width="${width}" height="13" rx="2" fill="${color}"/>`;
    else if (piece[0] !== " ")
      yield `<text x="${x}" y="${y + 15}" textLength="${width}" fill="${color}">${escapeXml(piece)}</text>`;
  }
}

const dir = fs.mkdtempSync(path.join(os.tmpdir(), "runstore-picture-"));
try {
  fill(dir);
  const lines = transcript(dir);
  const [width, height] = [px(COLUMNS * CELL + 2 * MARGIN), lines.length * LINE + 2 * MARGIN];
  const svg = [
    `<svg xmlns="http://www.w3.org/2000/svg" role="img" width="${width}" height="${height}" viewBox="0 0 ${width} ${height}">`,
    "<title>The runstore command listing a pool's runs, showing a failed one, and summing costs by day</title>",
    '<rect width="100%" height="100%" rx="8" fill="#1c212b"/>',
    '<g font-family="ui-monospace, Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="14">',
    ...lines.map((line, row) => [...shapesOf(line, row)].join("")).filter(Boolean),
    "</g></svg>\n",
  ];
  fs.writeFileSync(new URL("../docs/cli.svg", import.meta.url), svg.join("\n"));
} finally {
  fs.rmSync(dir, { recursive: true, force: true });
}
