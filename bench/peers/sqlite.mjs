// SQLite as a careful user would set it up: WAL, prepared statements, summaries apart from bodies, and an index for
// each query.
import Database from "better-sqlite3";

const SCHEMA = `
  CREATE TABLE IF NOT EXISTS runs (runId TEXT PRIMARY KEY, flowName TEXT, status TEXT, createdAt INTEGER, updatedAt INTEGER);
  CREATE TABLE IF NOT EXISTS bodies (runId TEXT PRIMARY KEY, json TEXT);
  CREATE TABLE IF NOT EXISTS phases (runId TEXT, key TEXT, json TEXT, PRIMARY KEY (runId, key));
  CREATE INDEX IF NOT EXISTS newest ON runs (updatedAt, runId);
  CREATE INDEX IF NOT EXISTS byFlow ON runs (flowName, status, updatedAt, runId);`;
const ORDER = "ORDER BY updatedAt DESC, runId DESC LIMIT 50";

export function openSqlite(file, durability = "process") {
  const db = new Database(file);
  db.pragma("journal_mode = WAL");
  db.pragma(`synchronous = ${durability === "power" ? "FULL" : "NORMAL"}`);
  db.exec(SCHEMA);
  const putSummary = db.prepare(`INSERT INTO runs VALUES (@runId, @flowName, @status, @createdAt, @updatedAt)
    ON CONFLICT DO UPDATE SET flowName = @flowName, status = @status, updatedAt = @updatedAt`);
  const putBody = db.prepare("INSERT INTO bodies VALUES (?, ?) ON CONFLICT DO UPDATE SET json = excluded.json");
  const getBody = db.prepare("SELECT json FROM bodies WHERE runId = ?").pluck();
  const putPhase = db.prepare("INSERT OR REPLACE INTO phases VALUES (?, ?, ?)");
  const getPhases = db.prepare("SELECT json FROM phases WHERE runId = ?").pluck();
  const newest = db.prepare(`SELECT * FROM runs ${ORDER}`);
  const filtered = db.prepare(`SELECT * FROM runs WHERE flowName = ? AND status = ? ${ORDER}`);
  const after = db.prepare(`SELECT * FROM runs WHERE (updatedAt, runId) < (?, ?) ${ORDER}`);
  const count = db.prepare("SELECT count(*) FROM runs WHERE flowName = ? AND status = ?").pluck();
  const put = db.transaction((run) => {
    putSummary.run(run);
    putBody.run(run.runId, JSON.stringify(run));
    return run;
  });
  const touch = db.prepare("UPDATE runs SET updatedAt = ? WHERE runId = ?");
  const savePhase = (runId, phase) => putPhase.run(runId, phase.id, JSON.stringify(phase));
  return {
    fill: db.transaction((runs) => {
      for (const run of runs) put(run);
    }),
    save: (run) => put({ ...run, updatedAt: Date.now() }),
    load: (runId) => JSON.parse(getBody.get(runId)),
    savePhase,
    /** Also moves the run to the top of the listing, as a checkpoint of ours does. */
    savePhaseAndTime: db.transaction((runId, phase) => {
      savePhase(runId, phase);
      touch.run(Date.now(), runId);
    }),
    phasesOf: (runId) => getPhases.all(runId).map((json) => JSON.parse(json)),
    newest: () => newest.all(),
    filtered: (flowName, status) => filtered.all(flowName, status),
    after: ({ updatedAt, runId }) => after.all(updatedAt, runId),
    count: (flowName, status) => count.get(flowName, status),
    close: () => db.close(),
  };
}
