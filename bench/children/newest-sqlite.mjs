import Database from "better-sqlite3";

const newest = new Database(process.argv[2]).prepare("SELECT * FROM runs ORDER BY updatedAt DESC, runId DESC LIMIT 50");
console.log(newest.all().length);
