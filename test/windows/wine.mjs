// Runs Windows' npm on a copy of this checkout, in a Wine prefix of its own. All of it is in a temporary folder, or in
// RUNSTORE_TEST_WINE_DIR, which is kept and saves half a minute the next time.
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";

/** Node 24 does not start under Wine 8. */
const NODE = "nodejs=22";
const COPIED = ["package.json", "package-lock.json", ".npmrc", "tsconfig.json", "vitest.config.js", "README.md"];
const COPIED_FOLDERS = ["docs", "examples", "scripts", "src", "test"];
const LINKER = "x86_64-w64-mingw32-ld";
const SOURCES = {
  wine: "Debian's wine and wine64",
  [LINKER]: "Debian's binutils-mingw-w64-x86-64",
  micromamba: "micromamba, which fetches Node for Windows from conda-forge",
};

function run(program, args, options) {
  const { error, status, stdout, stderr } = spawnSync(program, args, { encoding: "utf8", ...options });
  if (error?.code === "ENOENT") throw new Error(`${program} is missing; install ${SOURCES[program] ?? "it"}`);
  if (status !== 0)
    throw new Error(`${program} ${args.join(" ")} failed\n${error ?? ""}${stdout ?? ""}${stderr ?? ""}`);
}

/** Runs `make` unless an earlier run got through it with the same `version`. */
function prepare(folder, version, make) {
  const stamp = `${folder}.ready`;
  if (fs.existsSync(stamp) && fs.readFileSync(stamp, "utf8") === version) return;
  for (const old of [stamp, folder]) fs.rmSync(old, { recursive: true, force: true });
  make();
  fs.writeFileSync(stamp, version);
}

function makePrefix(env) {
  // Wine's server would inherit a pipe and keep it open.
  for (const args of [
    ["wineboot", "--init"],
    ["winecfg", "-v", "win10"],
  ]) {
    run("wine", args, { env, stdio: "ignore" });
  }
  // Vite and esbuild take their random numbers from a function that Wine 8 has only under its older name.
  const library = path.join(env.WINEPREFIX, "drive_c/windows/system32/bcryptprimitives.dll");
  if (fs.existsSync(library)) return;
  const definition = path.join(env.WINEPREFIX, "bcryptprimitives.def");
  fs.writeFileSync(definition, "LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n");
  run(LINKER, ["--shared", "--entry=0", "-o", library, definition]);
}

function copyCheckout(checkout) {
  const copy = (name) => fs.cpSync(name, path.join(checkout, name), { recursive: true });
  prepare(checkout, fs.readFileSync("package-lock.json", "utf8"), () => {
    COPIED.forEach(copy);
    const forWindows = ["--os=win32", "--cpu=x64", "--ignore-scripts", "--prefer-offline", "--no-audit", "--no-fund"];
    run("npm", ["ci", ...forWindows], { cwd: checkout });
    // npm links a package's commands only for the system that it runs on, and the scripts need none.
    fs.rmSync(path.join(checkout, "node_modules", ".bin"), { recursive: true });
  });
  for (const name of COPIED_FOLDERS) fs.rmSync(path.join(checkout, name), { recursive: true, force: true });
  [...COPIED, ...COPIED_FOLDERS].forEach(copy);
}

/** Under Wine, Node cannot write to a Unix pipe. So it writes to a file, which is shown as it grows. */
async function runShowingOutput(args, log, options) {
  const file = fs.openSync(log, "w+");
  let shown = 0;
  function show() {
    const news = Buffer.alloc(fs.fstatSync(file).size - shown);
    shown += fs.readSync(file, news, 0, news.length, shown);
    process.stdout.write(news);
  }
  const child = spawn("wine", args, { ...options, stdio: ["ignore", file, file] });
  const timer = setInterval(show, 250);
  const [status] = await once(child, "exit").finally(() => clearInterval(timer));
  show();
  return status ?? 1;
}

export async function underWine(npmArgs) {
  const kept = process.env.RUNSTORE_TEST_WINE_DIR;
  const home = kept ? path.resolve(kept) : fs.mkdtempSync(path.join(os.tmpdir(), "runstore-wine-"));
  const [prefix, node, checkout] = ["prefix", "node", "checkout"].map((name) => path.join(home, name));
  const env = {
    ...Object.fromEntries(
      Object.entries(process.env).filter(([name]) => /^RUNSTORE_TEST_(SEED|SCALE)$|^CI$/.test(name)),
    ),
    PATH: process.env.PATH,
    HOME: home,
    LANG: "C.UTF-8",
    NO_COLOR: "1",
    WINEPREFIX: prefix,
    WINEPATH: `Z:${node.replaceAll("/", "\\")}`,
    WINEDEBUG: "-all",
    // The mount manager makes each stat five times as dear. Without it `dev` is 0, as some Nodes have it on Windows.
    WINEDLLOVERRIDES: "mscoree=;mshtml=;winemenubuilder.exe=d;mountmgr.sys=d",
    npm_config_update_notifier: "false",
  };
  fs.mkdirSync(home, { recursive: true });
  try {
    prepare(prefix, "1", () => makePrefix(env));
    const channel = ["--override-channels", "--channel", "conda-forge", "--platform", "win-64"];
    prepare(node, NODE, () => run("micromamba", ["create", "--yes", "--prefix", node, ...channel, NODE]));
    copyCheckout(checkout);
    const npm = [path.join(node, "node.exe"), `Z:${node}/node_modules/npm/bin/npm-cli.js`, ...npmArgs];
    return await runShowingOutput(npm, path.join(home, "output.txt"), { cwd: checkout, env });
  } finally {
    // The prefix's server ends by itself, a few seconds after its last program.
    spawnSync("wineserver", ["--wait"], { env, stdio: "ignore", timeout: 60_000 });
    if (!kept) fs.rmSync(home, { recursive: true, force: true, maxRetries: 5 });
  }
}
