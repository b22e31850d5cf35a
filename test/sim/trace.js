// Prints what happened, for a failed case. RUNSTORE_TEST_TRACE sets how many calls are shown.
const SHOWN = Number(process.env.RUNSTORE_TEST_TRACE ?? 80);

function show(value) {
  if (value instanceof Uint8Array) return JSON.stringify(Buffer.from(value).toString("utf8", 0, 70));
  if (Array.isArray(value)) return `[${value.slice(0, 6).map(show).join(", ")}]`;
  if (typeof value !== "object" || value === null) return String(value ?? "-");
  return value.path ?? value.state ?? (value.kind ? `${value.kind} #${value.ino} of ${value.size}` : "{…}");
}

function line(event) {
  if (typeof event === "string") return `  -- ${event}`;
  const { task, call, result, error } = event;
  const outcome = error?.code ?? (call.name === "open" ? "-" : show(result));
  return `  ${task.name} ${call.name} ${call.args.map(show).join(" ")} -> ${outcome}`;
}

function lastOf(events, count) {
  const telling = events.filter((event) => event.error || !["fstat", "close"].includes(event.call?.name));
  return telling.slice(-count).map(line);
}

/** The checks after a schedule make more calls than the race did, and must not push it out of view. */
export function describeTrace(trace, playedUntil = trace.length) {
  const checks = lastOf(trace.slice(playedUntil), Math.ceil(SHOWN / 4));
  return [...lastOf(trace.slice(0, playedUntil), SHOWN), ...(checks.length > 0 ? ["At the end:", ...checks] : [])].join(
    "\n",
  );
}
