import type { Command } from "commander";
import type { Run } from "../../index.js";
import { addCommand, type Caution, type Context, onStore, unlessDry } from "../command.js";
import { EXIT, hasCode, messageOf } from "../failure.js";
import { findIds } from "../find.js";
import { print, printJsonArray } from "../terminal.js";
import { safe } from "../text.js";

interface Result {
  runId: string;
  pinned: boolean;
  changed: boolean;
  error?: string;
}

function withPin(run: Run, pinned: boolean): Run {
  const { pinned: _, ...rest } = run;
  return pinned ? { ...run, pinned } : rest;
}

async function setPin({ store, options, signal }: Context<Caution>, runId: string, pinned: boolean): Promise<Result> {
  try {
    const changed = Boolean((await store.loadRun(runId))?.pinned) !== pinned;
    if (changed && !options.dryRun) {
      await store.updateRun(runId, (run) => withPin(run, pinned), { keepUpdatedAt: true, signal });
    }
    return { runId, pinned, changed };
  } catch (error) {
    if (!hasCode(error, "RUN_CLAIMED", "RUN_DAMAGED", "RUN_NOT_FOUND", "LOCK_TIMEOUT")) throw error;
    process.exitCode = EXIT.no;
    return { runId, pinned: !pinned, changed: false, error: messageOf(error) };
  }
}

function action(verb: "pin" | "unpin") {
  return onStore<Caution>(unlessDry, async (context) => {
    const { store, options, args } = context;
    const results: Result[] = [];
    for (const runId of await findIds(store, args)) results.push(await setPin(context, runId, verb === "pin"));
    if (options.json) return printJsonArray(results);
    function describe({ runId, changed, error }: Result): string {
      if (error) return `cannot ${verb} ${runId}: ${safe(error)}`;
      if (!changed) return `${runId} is ${verb === "pin" ? "pinned already" : "not pinned"}`;
      return `${options.dryRun ? `would ${verb}` : `${verb}ned`} ${runId}`;
    }
    await print(results.map(describe));
  });
}

export function addPins(program: Command): void {
  const commands = [
    addCommand(program, "pin <id...>", "keep runs from being removed", [
      ["pin 266b86 0400a1", "their dates and their places in listings stay"],
    ]).action(action("pin")),
    addCommand(program, "unpin <id...>", "let pinned runs be removed again", [
      ["unpin 266b86", "the policy applies to it again, at its true age"],
    ]).action(action("unpin")),
  ];
  for (const command of commands) command.option("--dry-run", "only show what would change");
}
