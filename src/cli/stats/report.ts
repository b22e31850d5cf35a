import type { Filters } from "../filters.js";

export interface StatsOptions extends Filters {
  by: "flow" | "day" | "run";
  metric?: string[];
  limit?: number;
}

export interface Report {
  readonly isEmpty: boolean;
  /** What `--json` prints. */
  readonly data: object;
  /** Follows the lines, on stderr. */
  readonly hint?: string;
  lines(): Promise<string[]>;
}
