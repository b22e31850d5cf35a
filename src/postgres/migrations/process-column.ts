/**
 * No version depends on this column, so a new store has it from the start and can still be shared with the first release,
 * whose claims leave it empty. A store that the first release made gets it with version 2.
 */
export const addProcessColumn = (schema: string): string =>
  `ALTER TABLE ${schema}.leases ADD IF NOT EXISTS process jsonb;`;
