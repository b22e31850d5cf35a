const RING = "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2";

/** Strokes on a square of 16. */
const PATHS = {
  logo: "M2 3.5h6M5 8h7M9 12.5h5",
  check: `${RING}M5.5 8.2l1.8 1.8 3.2-3.8`,
  cross: `${RING}M6 6l4 4M10 6l-4 4`,
  clock: `${RING}M8 5v3l2 1.5`,
  pause: `${RING}M6.6 6v4M9.4 6v4`,
  ban: `${RING}M4 12l8-8`,
  ring: RING,
  spinner: "M8 2a6 6 0 1 1-6 6",
  hourglass: "M4 2h8M4 14h8M5 2v2.5L11 11.5V14M11 2v2.5L5 11.5V14",
  warning: "M8 2.2l6.3 11.3H1.7zM8 6.8v2.7M8 11.5v.1",
  theme: `${RING}M8 2v12M8 5h4.5M8 8h6M8 11h4.5`,
  keyboard: "M1.5 4h13v8h-13zM4.5 6.8h.1M8 6.8h.1M11.5 6.8h.1M5.5 9.5h5",
  lock: "M3.5 7h9v7h-9zM5.5 7V4.5a2.5 2.5 0 0 1 5 0V7",
  inbox: "M2 9l2-6h8l2 6v4H2zM2 9h3.5l1 1.5h3l1-1.5H14",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9M10.5 10.5l3 3",
  pin: "M5.5 2h5M6.5 2v4L4 9.5h8L9.5 6V2M8 9.5V14",
  retry: "M13 8a5 5 0 1 1-1.6-3.7L13 5.8M13 2.5v3.3H9.7",
  send: "M14 2L2 6.5l5 2.5 2.5 5zM7 9l7-7",
  trash: "M2.5 4.5h11M6 4.5v-2h4v2M4 4.5l.6 9h6.8l.6-9",
  download: "M8 2.5v8M4.5 7.5L8 11l3.5-3.5M3 13.5h10",
  play: "M5 3l8 5-8 5z",
  close: "M4.5 4.5l7 7M11.5 4.5l-7 7",
};

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }) {
  return (
    <svg class={`icon ${name}`} viewBox="0 0 16 16" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}
