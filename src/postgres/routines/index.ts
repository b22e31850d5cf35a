// What runs inside the server. A routine makes a write of several steps one round trip, and the server keeps its plans
// without our leaving prepared statements in a session. A migration creates them all, so changing one needs a new version.

import { findWorkRoutines } from "./find-work.js";
import { handOutRoutines } from "./hand-out.js";
import { limitRoutines } from "./limits.js";
import { placeRoutines } from "./places.js";
import { runRoutines } from "./runs.js";
import { transactionRoutines } from "./transactions.js";

export const routines = (schema: string): string =>
  [transactionRoutines, placeRoutines, runRoutines, limitRoutines, handOutRoutines, findWorkRoutines]
    .flatMap((group) => group(schema))
    .join(";\n");
