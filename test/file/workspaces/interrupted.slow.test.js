// A checkout that is aborted, cancelled or killed halfway.
import fs from "node:fs";
import path from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { adopt, git, isAlive, newRepository, ownAgentDir, until, worktreesOf } from "../../support/children.js";
import { aRun, put, tempDir } from "../../support/kit.js";
import { asyncStore, failureOf } from "../../support/stores.js";
import { startWorker } from "../../support/worker.js";
import { putScript, textIn } from "./kit.js";

const FILES = { ".gitattributes": "m.big filter=slow\n", "m.big": "m\n", "z.txt": "z\n" };
const WHOLE = [".git", ".gitattributes", "a.txt", "m.big", "z.txt"];

/** A store, and a repository whose first checkout stops at `m.big` until `goOn` is called. */
async function withSlowCheckout() {
  const [agent, repo, flags] = [ownAgentDir(), newRepository(FILES), tempDir()];
  const filter = `if mkdir "${flags}/first" 2>&-; then
    echo $$ > "${flags}/new"; mv "${flags}/new" "${flags}/pid"
    while [ -d "${flags}" ] && [ ! -e "${flags}/go" ]; do sleep 0.02; done
  fi; cat`;
  git(repo, "config", "filter.slow.smudge", putScript(path.join(flags, "filter"), filter));
  const store = await asyncStore();
  await store.saveRun(aRun("job", { status: "paused" }));
  const options = { worktreeOf: repo, trusted: true, branch: "work" };
  /** Resolves with the filter's pid once the checkout has stopped. */
  async function halfway() {
    await until(() => fs.existsSync(path.join(flags, "pid")));
    const pid = Number(textIn(flags, "pid"));
    adopt(pid);
    return pid;
  }
  const goOn = () => put(path.join(flags, "go"), "");
  const ask = (more) => store.workspaceDir("job", "w", { ...options, ...more });
  async function killHalfway(open = "await runstore.openStore") {
    const source = `const store = ${open}(input.dir); await store.workspaceDir("job", "w", input.options);`;
    const worker = startWorker(source, { dir: store.dir, options });
    const pid = await halfway();
    // The call that records git runs while git starts.
    await store.updateRun("job", (run) => run);
    await worker.kill();
    return pid;
  }
  return { agent, store, repo, ask, halfway, goOn, killHalfway };
}

function expectWhole(ws) {
  expect([fs.readdirSync(ws).sort(), git(ws, "status", "--porcelain")]).toEqual([WHOLE, ""]);
}

test.each(["abort", "cancel"])("a checkout ends on %s, with all its processes, and leaves nothing", async (how) => {
  const { agent, store, repo, ask, halfway } = await withSlowCheckout();
  const [live, controller] = [await store.claimRun("job"), new AbortController()];
  const failure = failureOf(() => ask({ signal: how === "abort" ? controller.signal : live.signal }));
  const filter = await halfway();
  await (how === "abort" ? controller.abort() : store.cancelRun("job"));
  expect([(await failure).code, isAlive(filter)]).toEqual(["ABORTED", false]);
  const records = agent.records().filter((file) => !file.endsWith(".cancel.json"));
  expect([worktreesOf(repo), git(repo, "branch", "--list", "work"), records]).toEqual([[], "", []]);
  expect([fs.readdirSync(store.at("ws", "job")), (await store.verify()).problems]).toEqual([[], []]);
  expectWhole(await ask());
});

test("a git that hangs before the checkout is ended by the signal too", async () => {
  const { ask } = await withSlowCheckout();
  const tools = tempDir();
  putScript(path.join(tools, "git"), `echo $$ > "${tools}/new"; mv "${tools}/new" "${tools}/pid"; exec sleep 50`);
  vi.stubEnv("PATH", tools + path.delimiter + process.env.PATH);
  onTestFinished(() => vi.unstubAllEnvs());
  const controller = new AbortController();
  const failure = failureOf(() => ask({ signal: controller.signal }));
  await until(() => fs.existsSync(path.join(tools, "pid")));
  controller.abort();
  expect((await failure).code).toBe("ABORTED");
  await until(() => !isAlive(Number(textIn(tools, "pid"))));
});

test("during a checkout the run can be written, and the worktree is neither handed out nor removed", async () => {
  const { store, ask, halfway, goOn } = await withSlowCheckout();
  const checkout = ask();
  await halfway();
  await store.saveRun(aRun("job"), { timeoutMs: 1000 });
  const second = store.workspaceDir("job", "w").then(expectWhole);
  expect(await store.listWorkspaces("job")).toEqual([]);
  expect((await failureOf(() => ask({ timeoutMs: 50 }))).code).toBe("LOCK_TIMEOUT");
  expect((await store.deleteRun("job", { force: true })).reason).toBe("in-use");
  goOn();
  expectWhole(await checkout);
  await second;
});

test.each(["openStore", "openStoreSync"])("the git of a killed %s is a tracked process of the run", async (open) => {
  const { store, killHalfway } = await withSlowCheckout();
  const filter = await killHalfway(`await runstore.${open}`);
  expect([isAlive(filter), await store.stopProcesses("job"), isAlive(filter)]).toEqual([
    true,
    { stopped: true },
    false,
  ]);
});

test("the next call stops a killed process's git, and makes the worktree again", async () => {
  const { repo, ask, killHalfway } = await withSlowCheckout();
  const filter = await killHalfway();
  const ws = await ask();
  expectWhole(ws);
  expect([isAlive(filter), worktreesOf(repo)]).toEqual([false, [ws]]);
});

test("a user who lacks its record does not take a half-made worktree for a whole one", async () => {
  const { repo, ask, goOn, killHalfway } = await withSlowCheckout();
  await killHalfway();
  ownAgentDir();
  expect((await failureOf(() => ask({ timeoutMs: 100 }))).message).toContain("half made");
  goOn();
  const ws = await ask();
  expectWhole(ws);
  expect(worktreesOf(repo)).toEqual([ws]);
});
