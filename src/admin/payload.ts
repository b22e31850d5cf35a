// A message's payload as a person types it. `JSON.parse` alone would drop a repeated key and round a long number.

import { createScanner } from "jsonc-parser";
import { RunStoreError } from "../index.js";
import { messageOf } from "./errors.js";

/** `toExponential` gives no more. */
const MAX_DIGITS = 100;

function refuse(message: string): never {
  throw new RunStoreError("INVALID_ARGUMENT", message);
}

const significantDigits = (literal: string): string => {
  const digits = literal.replace(/e.*/i, "").replace(/\D/g, "");
  return digits.slice(Math.max(0, digits.search(/[1-9]/)), Math.max(0, digits.search(/[1-9]0*$/) + 1));
};

/** Whether the number that is stored still has every digit that was typed. */
function isExact(literal: string): boolean {
  const value = Number(literal);
  if (/^-?\d+$/.test(literal)) return Number.isSafeInteger(value);
  const digits = significantDigits(literal);
  if (digits === "" || digits.length > MAX_DIGITS) return digits === "";
  return [String(value), value.toExponential(digits.length - 1)].some((text) => significantDigits(text) === digits);
}

/** `text` is valid JSON. */
function checkNothingIsLost(text: string): void {
  const scanner = createScanner(text, true);
  const openObjects: Set<string>[] = [];
  let previous = "";
  for (scanner.scan(); scanner.getTokenOffset() < text.length; scanner.scan()) {
    const start = text.charAt(scanner.getTokenOffset());
    const value = scanner.getTokenValue();
    if (start === "{") openObjects.push(new Set());
    else if (start === "}") openObjects.pop();
    else if (start === ":") {
      const keys = openObjects.at(-1);
      if (keys?.has(previous)) refuse(`the payload has the key ${JSON.stringify(previous)} twice in one object`);
      keys?.add(previous);
    } else if (/[-\d]/.test(start) && !isExact(value)) {
      refuse(
        `the payload's number ${value.slice(0, 40)} cannot be stored exactly; put it in quotes to send it as text`,
      );
    }
    previous = value;
  }
}

/** Throws INVALID_ARGUMENT with the cause. */
export function parsePayload(text: string): unknown {
  let payload: unknown;
  try {
    payload = JSON.parse(text);
  } catch (error) {
    const advice = /^\s*[[{]/.test(text)
      ? "Keys and texts need double quotes"
      : 'A text needs double quotes, as in "yes"';
    refuse(`the payload is not JSON: ${messageOf(error)}. ${advice}.`);
  }
  checkNothingIsLost(text);
  return payload;
}
