// The runs that a command is to change, named by their ids or chosen by filters.
import type { Caution, Context } from "./command.js";
import { EXIT, misuse } from "./failure.js";
import { type Filters, hasFilters, select, whyNoRuns } from "./filters.js";
import { findIds } from "./find.js";
import { confirm, note } from "./terminal.js";

interface Terms {
  readonly command: string;
  /** Completes "This would ...", if these runs call for a question. */
  question(ids: readonly string[]): string | undefined;
}

/** Filtered runs come oldest first. Undefined if there is nothing to do, which has then been said. */
export async function chooseTargets(
  context: Context<Filters & Caution>,
  { command, question }: Terms,
): Promise<string[] | undefined> {
  const { store, place, options, args } = context;
  if (hasFilters(options) === args.length > 0)
    throw misuse("give either ids or filters such as --flow", `See: runstore ${command} --help`);
  const selection = args.length > 0 ? undefined : await select(store, options);
  const matching = async () => (await selection?.list(0))?.runs.map(({ runId }) => runId).reverse();
  const ids = (await matching()) ?? (await findIds(store, args));
  if (selection && ids.length === 0 && !options.json)
    return void note(await whyNoRuns(store, place.name, options, selection));

  const action = ids.length > 0 && !options.yes && !options.dryRun && question(ids);
  if (!action) return ids;
  if (!(await confirm(action))) {
    process.exitCode = EXIT.no;
    return undefined;
  }
  // The question may have stood for a long time.
  const still = new Set((await matching()) ?? ids);
  return ids.filter((runId) => still.has(runId));
}
