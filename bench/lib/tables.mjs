// Writes a report into docs/performance.md: each suite's tables go between `<!-- suite -->` and `<!-- /suite -->`.
import fs from "node:fs";
import { showFigure, showTime } from "./report.mjs";

const PAGE = new URL("../../docs/performance.md", import.meta.url);

/** Padded as the formatter would. */
function table([head, ...body]) {
  const widths = head.map((_, column) => Math.max(...[head, ...body].map((cells) => cells[column].length)));
  const line = (cells) => `| ${cells.map((cell, column) => cell.padEnd(widths[column])).join(" | ")} |`;
  return [head, widths.map((width) => "-".repeat(width)), ...body].map(line).join("\n");
}

function timedTable(rows) {
  const names = [...new Set(rows.flatMap(({ results }) => Object.keys(results)))];
  function cell({ results, ratios }, name) {
    const ratio = name in ratios ? ` (${Number(ratios[name].toPrecision(2))})` : "";
    return name in results ? showTime(results[name].median) + ratio : "";
  }
  return table([["Work", ...names], ...rows.map((row) => [row.work, ...names.map((name) => cell(row, name))])]);
}

const figureTable = (rows) => table([["Work", "Figure"], ...rows.map((row) => [row.work.trim(), showFigure(row)])]);

/** Timed rows share a table if their first contender is the same. */
function tablesOf(rows) {
  const groups = [...new Set(rows.map(({ ours }) => ours))].map((ours) => rows.filter((row) => row.ours === ours));
  return groups.map((group) => (group[0].ours ? timedTable(group) : figureTable(group))).join("\n\n");
}

/** `notes` are texts for other places on the page. What has no place there is left out. */
export function writeTables(rows, notes = {}) {
  function fill(whole, name) {
    const text = notes[name] ?? tablesOf(rows.filter(({ suite }) => suite === name));
    return text ? `<!-- ${name} -->\n\n${text}\n\n<!-- /${name} -->` : whole;
  }
  fs.writeFileSync(PAGE, fs.readFileSync(PAGE, "utf8").replace(/<!-- (\w+) -->.*?<!-- \/\1 -->/gs, fill));
}
