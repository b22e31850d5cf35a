import type { Command } from "commander";
import { addCaution, addCommand, type Caution, type Context, onStore } from "../command.js";
import { EXIT } from "../failure.js";
import { addLimits, describePolicy, hasLimits, type Limits, policyOf } from "../limits.js";
import type { Access } from "../place.js";
import { printRemovals } from "../removals.js";
import { confirm, print, printJson } from "../terminal.js";
import { lossesUnder, sweep } from "./prune.js";

interface Options extends Limits, Caution {
  clear?: boolean;
}

const changes = (options: Options): boolean => options.clear === true || Object.keys(policyOf(options)).length > 0;
const accessFor = (options: Options): Access => (changes(options) && !options.dryRun ? "create" : "look");

async function policy(context: Context<Options>): Promise<void> {
  const { store, place, options, signal } = context;
  // With --clear the stored one is not read, so that one which cannot be parsed can be replaced.
  const next = { ...(options.clear ? {} : await store.getRetention()), ...policyOf(options) };
  if (options.dryRun) {
    const result = await sweep(context, next, true);
    if (options.json) return printJson({ policy: next, ...result, dryRun: true });
    await print([...(await describePolicy(next)), ""]);
    return printRemovals(result, options);
  }
  if (changes(options)) {
    // The next save of any process acts on a stored policy, so storing one is as good as deleting.
    const losses = !options.yes && hasLimits(next) && (await lossesUnder(context, next));
    if (losses && !(await confirm(`let the next saves remove ${losses} from ${place.name}`))) {
      process.exitCode = EXIT.no;
      return;
    }
    await store.setRetention(next, { signal });
  }
  await (options.json ? printJson(next) : print(await describePolicy(next)));
}

export function addPolicy(program: Command): void {
  const command = addCommand(program, "policy", "show or change the retention that every process follows", [
    ["policy", "show it"],
    ["policy --max-age 30d --max-size 10GB", "set two limits, and leave the others"],
    ["policy --max-size none", "lift one limit"],
  ]);
  addCaution(addLimits(command).option("--clear", "start from no limits")).action(onStore(accessFor, policy));
}
