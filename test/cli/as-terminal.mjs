// Loaded with --import, it makes a process take its pipes for a terminal. Node cannot open a real one by itself.
for (const stream of [process.stdin, process.stdout, process.stderr]) {
  Object.assign(stream, { isTTY: true, columns: Number(process.env.COLUMNS ?? 100), rows: 24 });
}
