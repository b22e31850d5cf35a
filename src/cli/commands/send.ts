import type { Command } from "commander";
import { dataOf } from "../../admin/condition.js";
import { addCommand, type Context, onStore } from "../command.js";
import { awaited } from "../condition.js";
import { findTarget, summaryOf } from "../find.js";
import { readJson } from "../input.js";
import { note, print, printJson } from "../terminal.js";
import { json, safe } from "../text.js";

async function send({ store, options, args, signal }: Context<{ key?: string }>): Promise<void> {
  const [typed = "", name = "", text] = args;
  const payload = await readJson(text, signal);
  const runId = await findTarget(store, typed);
  const before = await store.loadRun(runId);
  await store.sendMessage(runId, name, payload, { key: options.key, signal });
  const { status, substatus } = await summaryOf(store, runId);
  if (options.json) return printJson({ runId, name, status, substatus });
  await print([`Sent ${json(name)} to ${runId}, which is ${safe(substatus ?? status)}.`]);
  const { waitingFor } = dataOf(before);
  if (substatus === "waiting" && ![waitingFor?.message].flat().includes(name))
    note(`That does not wake it: it waits for ${awaited(waitingFor) || "its time"}.`);
  if (status === "failed") note(`It gets the message only if it runs again: runstore retry ${runId}`);
}

export function addSend(program: Command): void {
  addCommand(program, "send <id> <name> [json]", "send a message to a run, and wake it if it waits for that", [
    ["send 266b86 approval", "the payload is null"],
    [`send 266b86 approval '{"ok": true}' --key pr-41`, "sending this again changes nothing"],
    ["send deploy-41 review - < review.json", "the payload from stdin"],
  ])
    .option("--key <text>", "store only the first message with this name and key")
    .action(onStore("change", send));
}
