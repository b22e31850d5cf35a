import { tally } from "./tally.js";
import { World } from "./world.js";

/** Runs `story` in a new world. A failure does not count if `isExcused(world)`. */
export function simulate(options, story, isExcused) {
  tally.schedules++;
  tally.run(() => tell(story, new World(options), isExcused));
}

function tell(story, world, isExcused) {
  try {
    story(world);
  } catch (error) {
    if (isExcused?.(world)) return;
    if (error instanceof Error) error.message += `\n\nThe last calls:\n${world.describeTrace()}`;
    throw error;
  }
}
