// What every command has: help with examples, the global options, and a store that is closed after it.
import type { Command } from "commander";
import type { RunStore } from "../index.js";
import { type Access, type Choice, choosePlace, type Place, withStore } from "./place.js";
import { interruption } from "./terminal.js";

export type Example = readonly [args: string, meaning: string];

export interface Globals extends Choice {
  json?: boolean;
}

export interface Context<Options> {
  readonly store: RunStore;
  readonly place: Place;
  readonly options: Options & Globals;
  readonly args: string[];
  readonly signal: AbortSignal;
}

export function examples(list: readonly Example[]): string {
  return ["", "Examples:", ...list.flatMap(([args, meaning]) => [`  runstore ${args}`, `      ${meaning}`])].join("\n");
}

export function addCommand(program: Command, name: string, summary: string, list: readonly Example[]): Command {
  return program.command(name).description(summary).addHelpText("after", examples(list));
}

/** Makes a command's action. `body` sets `process.exitCode` before it prints, so that a closed pipe cannot lose it. */
export function onStore<Options>(
  access: Access | ((options: Options) => Access),
  body: (context: Context<Options>) => Promise<void>,
): (this: Command) => Promise<void> {
  return async function () {
    const options = this.optsWithGlobals() as Options & Globals;
    const place = choosePlace(options);
    await withStore(place, typeof access === "function" ? access(options) : access, options.json, (store) =>
      body({ store, place, options, args: this.args, signal: interruption.signal }),
    );
  };
}

export interface Caution {
  dryRun?: boolean;
  yes?: boolean;
}

export const unlessDry = ({ dryRun }: Caution): Access => (dryRun ? "look" : "change");

export function addCaution(command: Command): Command {
  return command
    .option("--dry-run", "only show what would go, and why the rest stays")
    .option("-y, --yes", "do not ask first");
}
