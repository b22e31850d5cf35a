import type { Command } from "commander";
import { type PinResult, setPin } from "../../admin/actions.js";
import { addCommand, type Caution, onStore, unlessDry } from "../command.js";
import { EXIT } from "../failure.js";
import { findTargets } from "../find.js";
import { print, printJsonArray } from "../terminal.js";
import { safe } from "../text.js";

function action(verb: "pin" | "unpin") {
  return onStore<Caution>(unlessDry, async (context) => {
    const { store, options, args, signal } = context;
    const results: PinResult[] = [];
    for (const runId of await findTargets(store, args, options)) {
      results.push(await setPin(store, runId, verb === "pin", { dryRun: options.dryRun, signal }));
    }
    if (results.some(({ error }) => error)) process.exitCode = EXIT.no;
    if (options.json) return printJsonArray(results);
    function describe({ runId, changed, error }: PinResult): string {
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
