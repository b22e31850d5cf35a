// Prints what comes of opening the PostgreSQL store at the URL that it is given.
import { openPostgresStore } from "runstore/postgres";

try {
  const store = await openPostgresStore(process.argv[2], { schema: `package_${process.pid}`, timeoutMs: 2000 });
  console.log((await store.saveRun({ flowName: "saved", status: "completed" })).flowName);
  await store.close();
} catch (error) {
  console.log(error.code, error.message);
}
