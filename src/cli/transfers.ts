// What `copy` and `prune --archive` share.

import type { Command } from "commander";
import { hasCode } from "../admin/errors.js";
import { plural } from "../admin/format.js";
import type { LeftOut, RunStore } from "../index.js";
import { Failure, misuse } from "./failure.js";
import { describePolicy } from "./limits.js";
import { databaseAt, folderAt, isUrl, type Place } from "./place.js";
import { paint } from "./terminal.js";
import { json, safe } from "./text.js";

export const placeAt = (text: string, schema: string | undefined): Place =>
  isUrl(text) ? databaseAt(text, schema) : folderAt(text);

export interface TargetOptions {
  toSchema?: string;
  allowRetention?: boolean;
}

export function targetAt(text: string, { schema, toSchema }: TargetOptions & { schema?: string }): Place {
  if (toSchema !== undefined && !isUrl(text))
    throw misuse("--to-schema belongs to a database, and the target is a folder");
  return placeAt(text, toSchema ?? schema);
}

export function addTargetOptions(command: Command): Command {
  return command
    .option("--to-schema <name>", "the target's schema, if it is not --schema")
    .option("--allow-retention", "go ahead even though the target's policy may remove what arrives");
}

/** Puts the target's policy into the command's words, if that is what the error is about. */
export async function explained(error: unknown, to: RunStore): Promise<unknown> {
  if (!hasCode(error, "RETENTION_CONFLICT")) return error;
  return new Failure(error.code, "the target has a retention policy, which may remove what is copied:", [
    ...(await describePolicy((await to.getRetention()) ?? {})).map((line) => `  ${line}`),
    "Lift it there with runstore policy --clear, or add --allow-retention.",
  ]);
}

const MAX_FOLDERS = 10;

/** Unsaved work is always named, since it is nowhere else. */
export function* describeLeftOut(leftOut: readonly LeftOut[] = []): Generator<string> {
  const unsaved = leftOut.filter(({ unsavedWork }) => unsavedWork);
  const plain = leftOut.filter(({ unsavedWork }) => !unsavedWork);
  for (const { runId, kind, name, path, unsavedWork } of [...unsaved, ...plain.slice(0, MAX_FOLDERS)]) {
    const what = kind === "workspace" ? `the workspace ${json(name)}` : "the context folder";
    yield `${paint(unsavedWork ? "red" : "yellow", "left out")}  ${safe(`${runId}: ${what}`)}${safe(unsavedWork ? `; ${unsavedWork}` : ` at ${path}`)}`;
  }
  if (plain.length > MAX_FOLDERS)
    yield `${paint("yellow", "left out")}  ${plural(plain.length - MAX_FOLDERS, "more folder")}; --json lists all`;
}
