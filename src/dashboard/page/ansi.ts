// The colours of a terminal's output. Any other escape sequence is dropped.

export interface Look {
  readonly color?: string;
  readonly backgroundColor?: string;
  readonly fontWeight?: string;
  readonly fontStyle?: string;
  readonly opacity?: string;
  readonly textDecoration?: string;
}

export interface Piece {
  readonly text: string;
  readonly look: Look;
}

// biome-ignore lint/suspicious/noControlCharactersInRegex: escape sequences are made of them.
const SEQUENCE = /\u001b(?:\[([0-?]*)[ -/]*([@-~])|\][^\u0007\u001b\n]*(?:\u0007|\u001b\\)?|[ -/]*[0-~])?/g;

const EFFECTS: Record<number, Look> = {
  1: { fontWeight: "700" },
  2: { opacity: "0.65" },
  3: { fontStyle: "italic" },
  4: { textDecoration: "underline" },
  22: { fontWeight: undefined, opacity: undefined },
  23: { fontStyle: undefined },
  24: { textDecoration: undefined },
  39: { color: undefined },
  49: { backgroundColor: undefined },
};

/** One of a terminal's 256: eight named ones twice, a cube of 6 × 6 × 6, and 24 greys. */
function paletteColor(index: number): string {
  if (index < 16) return `var(--ansi-${index % 8})`;
  if (index >= 232) return `rgb(${Array(3).fill(8 + (index - 232) * 10)})`;
  const levels = [36, 6, 1].map((place) => Math.floor((index - 16) / place) % 6);
  return `rgb(${levels.map((level) => level && 55 + level * 40)})`;
}

function restyle(before: Look, parameters: string): Look {
  const codes = parameters.split(/[;:]/).map(Number);
  let look = before;
  for (let code = codes.shift(); code !== undefined; code = codes.shift()) {
    const [tens, digit] = [Math.floor(code / 10), code % 10];
    const property = tens === 3 || tens === 9 ? "color" : tens === 4 || tens === 10 ? "backgroundColor" : undefined;
    if (code === 0) look = {};
    else if (property && digit < 8)
      look = { ...look, [property]: code === 90 ? "var(--ansi-grey)" : paletteColor(digit) };
    else if (property && digit === 8) {
      const color = codes.shift() === 5 ? paletteColor(codes.shift() ?? 0) : `rgb(${codes.splice(0, 3)})`;
      look = { ...look, [property]: color };
    } else look = { ...look, ...EFFECTS[code] };
  }
  return look;
}

/** A progress bar redraws its line after each carriage return, and a terminal is left with the last. */
const lastDrawn = (line: string): string =>
  line.split("\r").findLast((part) => part.replace(SEQUENCE, "") !== "") ?? line.replaceAll("\r", "");

export function piecesOf(output: string): Piece[] {
  const text = output.split("\n").map(lastDrawn).join("\n");
  const pieces: Piece[] = [];
  let look: Look = {};
  let at = 0;
  for (const { 0: sequence, 1: parameters = "", 2: command, index } of text.matchAll(SEQUENCE)) {
    if (index > at) pieces.push({ text: text.slice(at, index), look });
    if (command === "m") look = restyle(look, parameters);
    at = index + sequence.length;
  }
  return at < text.length ? [...pieces, { text: text.slice(at), look }] : pieces;
}

export const withoutEscapes = (text: string): string => text.replace(SEQUENCE, "");
