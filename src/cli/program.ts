import { Command, Option } from "commander";
import { refuseRepeats } from "./arguments.js";
import { examples } from "./command.js";
import { addCancel } from "./commands/cancel.js";
import { addCat } from "./commands/cat.js";
import { addCopy } from "./commands/copy.js";
import { addDoctor } from "./commands/doctor.js";
import { addEvents } from "./commands/events.js";
import { addLs } from "./commands/ls.js";
import { addPins } from "./commands/pin.js";
import { addPolicy } from "./commands/policy.js";
import { addPrune } from "./commands/prune.js";
import { addQueue } from "./commands/queue.js";
import { addRecover } from "./commands/recover.js";
import { addRetry } from "./commands/retry.js";
import { addRm } from "./commands/rm.js";
import { addSchedule } from "./commands/schedule.js";
import { addSearch } from "./commands/search.js";
import { addSend } from "./commands/send.js";
import { addShow } from "./commands/show.js";
import { addStart } from "./commands/start.js";
import { addStats } from "./commands/stats.js";
import { addUi } from "./commands/ui.js";
import { addWait } from "./commands/wait.js";

/** The bundler fills it in from package.json. */
declare const RUNSTORE_VERSION: string;

const GROUPS = {
  "Look:": [addLs, addShow, addSearch, addCat, addEvents, addStats, addUi],
  "Live runs:": [addStart, addWait, addSend, addRetry, addCancel, addRecover],
  "Queue:": [addQueue, addSchedule],
  "Keep and remove:": [addPins, addRm, addPolicy, addPrune],
  "Upkeep:": [addDoctor, addCopy],
};

const EXIT_CODES = `
Exit codes:
  0 done   1 no: the run failed, no run has the text, or something was
  kept, found wrong or not copied
  2 wrong usage   3 paused   4 blocked   5 not found   6 other error
  124 timed out   130 interrupted`;

export function buildProgram(): Command {
  const program = new Command("runstore")
    .description("Look at and look after a store of workflow runs. By default it is the one in the nearest .pi folder.")
    .option("--dir <folder>", "the runs folder, or its project (env: RUNSTORE_DIR)")
    .addOption(new Option("--url <url>", "a PostgreSQL store (env: RUNSTORE_URL)").conflicts("dir"))
    .option("--schema <name>", "its schema (env: RUNSTORE_SCHEMA)")
    .option("--json", "print JSON")
    .version(RUNSTORE_VERSION, "-V, --version", "print the version")
    .helpOption("-h, --help", "print help, with examples")
    .configureHelp({ showGlobalOptions: true, subcommandTerm: termOf })
    .configureOutput({ outputError: () => undefined })
    .exitOverride();
  for (const [heading, adders] of Object.entries(GROUPS)) {
    program.commandsGroup(heading);
    for (const add of adders) add(program);
  }
  refuseRepeats(program);
  const help = examples([
    ["ls --status failed --since 2h", "what went wrong lately"],
    ["show 266b86", "to look at a run, any unique part of its id will do"],
    ["prune --help", "more about one command"],
  ]);
  return program.helpCommand(true).addHelpText("after", `${help}\n${EXIT_CODES}`);
}

const termOf = (command: Command): string =>
  `${command.name()} ${command.usage().replace("[options]", "").trim()}`.trim();
