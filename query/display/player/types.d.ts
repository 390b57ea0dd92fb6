// What Python sends to the player. Positions count an item's frames, from 0 at its first.

/** Pictures of one size, as tiles in one or more images. */
export interface Reel {
  count: number;
  width: number;
  height: number;
  perPage: number;
  /** The address of the only page, or an address to which a page's number is added. */
  address: string;
}

export interface Panel {
  label: string;
  detail: string;
  /** The colour of this variant's lines, or "". */
  colour: string;
  reel: Reel;
  /** The width on the screen, in CSS pixels. */
  drawnWidth: number;
  positions: number[];
  captions: string[];
  /** The first position after the stream's end, or null for a still picture. */
  end: number | null;
}

export interface Line {
  label: string;
  colour: string;
  positions: number[];
  values: (number | null)[];
  end: number;
}

export interface Chart {
  name: string;
  low: number;
  high: number;
  first: number;
  last: number;
  /** What is written at `first` and `last`. */
  ticks: string[];
  lines: Line[];
}

export interface Group {
  title: string;
  detail: string;
  panels: Panel[];
  charts: Chart[];
}

export interface Scene {
  /** The position of each step. */
  steps: number[];
  stepsPerSecond: number;
  groups: Group[];
  caption: string;
}

/** The true values of a pixel. x and y run from 0 to 1. */
export type Probe = (panel: Panel, tile: number, x: number, y: number) => Promise<string>;
