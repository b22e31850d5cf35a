// Draws each timed row that SQLite took part in as one bar: how many times faster or slower runstore was.
import { showTime } from "./report.mjs";

const [WIDTH, ROW, TOP, CENTRE, PER_DOUBLING] = [900, 26, 56, 560, 42];

export function drawChart(rows) {
  const bars = rows.filter((row) => row.ratios?.SQLite !== undefined);
  const height = TOP + bars.length * ROW + 16;
  const text = (x, y, anchor, content, more = "") =>
    `<text x="${x}" y="${y}" text-anchor="${anchor}"${more}>${content.replaceAll("&", "&amp;").replaceAll("<", "&lt;")}</text>`;
  const parts = bars.flatMap(({ work, ours, results, ratios }, n) => {
    const [y, faster] = [TOP + n * ROW, ratios.SQLite < 1];
    const times = faster ? 1 / ratios.SQLite : ratios.SQLite;
    const length = Math.max(2, Math.round(Math.min(Math.log2(times), 3.5) * PER_DOUBLING));
    const label = `${Number(times.toPrecision(2))}× (${showTime(results[ours].median)} against ${showTime(results.SQLite.median)})`;
    return [
      text(12, y + 14, "start", work),
      `<rect x="${faster ? CENTRE : CENTRE - length}" y="${y}" width="${length}" height="18" fill="${faster ? "#1a7f37" : "#bc4c00"}"/>`,
      text(CENTRE + (faster ? length : 0) + 6, y + 14, "start", label, ' fill="#57606a" font-size="12"'),
    ];
  });
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${height}" font-family="sans-serif" font-size="13" fill="#1f2328">`,
    `<rect width="100%" height="100%" fill="#fff"/>`,
    text(12, 24, "start", "runstore against SQLite: medians, on a logarithmic scale", ' font-weight="bold"'),
    text(CENTRE - 8, 44, "end", "← SQLite is faster"),
    text(CENTRE + 8, 44, "start", "runstore is faster →"),
    `<line x1="${CENTRE}" x2="${CENTRE}" y1="32" y2="${height - 12}" stroke="#8c959f"/>`,
    ...parts,
    "</svg>\n",
  ].join("\n");
}
