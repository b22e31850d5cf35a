// What the parser would otherwise let pass: an option that overrides its own earlier use, or swallows the next one.
import type { Command, Option } from "commander";
import { collect, parseLabel, parseStates, parseStatuses } from "./amounts.js";
import { misuse } from "./failure.js";

/** The parsers that add to the value of an earlier use. */
const ACCUMULATING: readonly unknown[] = [collect, parseLabel, parseStates, parseStatuses];

const withDescendants = (command: Command): Command[] => [command, ...command.commands.flatMap(withDescendants)];

/** Makes it an error to give one option two values. */
export function refuseRepeats(program: Command): void {
  for (const command of withDescendants(program)) {
    const given = new Map<string, string>();
    for (const option of command.options.filter(({ parseArg }) => !ACCUMULATING.includes(parseArg))) {
      command.on(`option:${option.name()}`, (value?: string) => {
        const use = value === undefined ? `${option.long}` : `${option.long} ${value}`;
        const earlier = given.get(option.attributeName()) ?? use;
        if (earlier !== use) throw misuse(`${earlier} and ${use} cannot both hold; give only one`);
        given.set(option.attributeName(), use);
      });
    }
  }
}

const lowerFlag = (arg: string): string => arg.replace(/^--[\w-]+/, (name) => name.toLowerCase());

/** Lowers the case of commands' names and of long options' names, and of nothing else. */
export function foldCase(program: Command, args: readonly string[]): string[] {
  const folded: string[] = [];
  const options = [...program.options];
  const optionOf = (arg: string) => options.find(({ long, short }) => arg === long || arg === short);
  let command = program;
  let awaiting: Option | undefined;
  for (const [slot, arg] of args.entries()) {
    if (awaiting) {
      // In `--archive --dry-run` the second would become a folder's name, and the run would be real.
      if (optionOf(lowerFlag(arg)))
        throw misuse(`${awaiting.long} needs a value, and is followed by the option ${arg}`);
      folded.push(arg);
      awaiting = undefined;
    } else if (arg === "--") return [...folded, ...args.slice(slot)];
    else if (arg.startsWith("-")) {
      const option = optionOf(lowerFlag(arg));
      awaiting = option?.required ? option : undefined;
      folded.push(lowerFlag(arg));
    } else {
      const name = command.commands.length > 0 ? arg.toLowerCase() : arg;
      const named = command.commands.find((each) => [each.name(), ...each.aliases()].includes(name));
      options.push(...(named?.options ?? []));
      command = named ?? command;
      folded.push(name);
    }
  }
  return folded;
}
