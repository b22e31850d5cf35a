import { once } from "node:events";
import type { Command } from "commander";
import { parseCount } from "../amounts.js";
import { addCommand, type Context, onStore } from "../command.js";
import { note, print, printJson } from "../terminal.js";

interface Options {
  port?: number;
  readOnly?: boolean;
}

async function ui({ store, place, options, signal }: Context<Options>): Promise<void> {
  const { port, readOnly } = options;
  const { serveDashboard } = await import("../../dashboard/index.js");
  const { url, close } = await serveDashboard(store, { port, readOnly, name: place.name });
  try {
    if (!options.json)
      note(`The ${readOnly ? "read-only " : ""}dashboard of ${place.name} is at this address. Ctrl-C ends it.`);
    await (options.json ? printJson({ url }) : print([url]));
    if (!signal.aborted) await once(signal, "abort");
  } finally {
    await close();
  }
}

export function addUi(program: Command): void {
  addCommand(program, "ui", "serve a dashboard to this machine's browser", [
    ["ui", "open the address that it prints"],
    ["ui --read-only --port 4800", "on a fixed port, as for an SSH tunnel, and with no actions"],
  ])
    .option("-p, --port <number>", "listen on this port, and not on any free one", parseCount)
    .option("--read-only", "refuse every change")
    .action(onStore(({ readOnly }: Options) => (readOnly ? "look" : "change"), ui));
}
