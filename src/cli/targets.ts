// The runs that a command is to change, named by their ids or chosen by filters.
import type { Selection } from "../admin/selection.js";
import type { RunSummary } from "../index.js";
import type { Caution, Context } from "./command.js";
import { EXIT, misuse } from "./failure.js";
import { type Filters, hasFilters, selectTargets, whyNoRuns } from "./filters.js";
import { findTargets } from "./find.js";
import { confirm, note } from "./terminal.js";

interface Terms {
  readonly command: string;
  /** Completes "This would ...", if these runs call for a question. */
  question(ids: readonly string[]): string | undefined;
  /** Whether filters that match the run do not mean it. The question leaves such a run out. */
  isSpared(run: RunSummary, selection: Selection): boolean;
}

export interface Targets {
  /** Filtered runs come oldest first. */
  readonly ids: readonly string[];
  /** The filters, which each action checks again under the run's lock. */
  readonly selection?: Selection;
  /** The matching runs that are not among `ids`. */
  readonly spared: readonly RunSummary[];
}

async function findAll({ store, options, args }: Context<Filters & Caution>, terms: Terms): Promise<Targets> {
  if (args.length > 0) return { ids: await findTargets(store, args, options), spared: [] };
  const selection = await selectTargets(store, options);
  const runs = (await selection.list(0)).runs.reverse();
  const ids = runs.filter((run) => !terms.isSpared(run, selection)).map(({ runId }) => runId);
  return { ids, selection, spared: runs.filter((run) => terms.isSpared(run, selection)) };
}

/** Undefined if there is nothing to do, which has then been said. */
export async function chooseTargets(context: Context<Filters & Caution>, terms: Terms): Promise<Targets | undefined> {
  const { store, place, options, args } = context;
  if (hasFilters(options) === args.length > 0)
    throw misuse("give either ids or filters such as --flow", `See: runstore ${terms.command} --help`);
  const targets = await findAll(context, terms);
  const { ids, selection, spared } = targets;
  if (selection && ids.length + spared.length === 0 && !options.json)
    return void note(await whyNoRuns(store, place.name, options, selection));

  const action = ids.length > 0 && !options.yes && !options.dryRun && terms.question(ids);
  if (!action || (await confirm(action))) return targets;
  process.exitCode = EXIT.no;
  return undefined;
}
