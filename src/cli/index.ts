#!/usr/bin/env node
// The `runstore` command: its process, its errors and its exit code.
import { constants } from "node:os";
import { CommanderError } from "commander";
import { messageOf } from "../admin/errors.js";
import { RunStoreError } from "../index.js";
import { foldCase } from "./arguments.js";
import { EXIT, exitCodeOf, Failure, misuse } from "./failure.js";
import { hidePasswords } from "./passwords.js";
import { buildProgram } from "./program.js";
import { interruption, note, noteJson } from "./terminal.js";

function report(error: unknown, asJson: boolean): void {
  const message = messageOf(error);
  const hints = error instanceof Failure ? error.hints : [];
  if (asJson) noteJson({ error: { code: error instanceof RunStoreError ? error.code : "IO_ERROR", message, hints } });
  else note(`runstore: ${message}`, ...hints);
  process.exitCode = exitCodeOf(error);
}

// The first signal lets the store close in good order. A second one ends the process, which is safe too.
for (const name of ["SIGINT", "SIGTERM"] as const) {
  process.once(name, () => {
    process.exitCode = 128 + constants.signals[name];
    interruption.abort();
  });
}
process.stdout.on("error", (error: NodeJS.ErrnoException) => {
  // A reader that has seen enough, such as `head`, is no failure.
  if (error.code !== "EPIPE" && !interruption.signal.aborted) report(error, false);
  interruption.abort();
});
// With stderr gone there is nobody left to tell, and the work can still be done.
process.stderr.on("error", () => undefined);

const program = buildProgram();
const args = process.argv.slice(2);
try {
  await program.parseAsync(foldCase(program, args), { from: "user" });
} catch (error) {
  const asJson = args.some((arg) => arg.toLowerCase() === "--json");
  if (!(error instanceof CommanderError)) {
    if (!interruption.signal.aborted && (error as NodeJS.ErrnoException).syscall !== "write") report(error, asJson);
  } else if (error.code === "commander.help" && error.exitCode !== 0) process.exitCode = EXIT.usage;
  else if (error.exitCode !== 0) {
    // Hidden before it is split, since a password can hold a newline.
    const [message = "", ...hints] = hidePasswords(error.message.replace(/^error: /, "")).split("\n");
    const command = program.commands.find((each) => each.name() === program.args[0]);
    report(misuse(message, ...hints, `See: runstore ${command ? `${command.name()} ` : ""}--help`), asJson);
  }
}
