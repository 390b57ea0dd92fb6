// What the server sends.

import type { Chart, Reel, Scene } from "./player/types.js";

export interface LakeInfo {
  name: string;
  location: string;
  snapshot: number;
  /** The query with which the page opens. */
  start: string;
  streams: { name: string; aspect: number }[];
  /** The name and the query of each saved selection. */
  saved: string[][];
  hasUnfetched: boolean;
  canEdit: boolean;
  lastEdit: string | null;
}

export interface Query {
  sql: string;
  partial: boolean;
}

/** A clip, range or frame, named as in selection.jsonl. */
export interface Item {
  sample_id: string;
  frame?: number;
  start?: number;
  stop?: number;
  step?: number;
  pad_bounds?: number[];
}

/** A value's code is its index in these lists. */
export interface Facet {
  name: string;
  labels: string[];
  /** Only where the values are bins. */
  edges: string[] | null;
  clips: number[];
  families: number[];
  isFiltered: boolean;
  chosen: number[];
}

export interface Filter {
  facet: string;
  codes: number[];
  toggles?: boolean;
}

export interface Order {
  column: string;
  descending: boolean;
}

/** What a click does to the query. */
export interface Change {
  filters?: Filter[];
  order?: Order;
}

export interface Result {
  sql: string;
  kind: "clips" | "ranges" | "frames";
  count: number;
  clips: number;
  families: number;
  facets: Facet[];
  columns: string[];
  sortable: string[];
  order: Order | null;
  /** The columns to write on each card. */
  labels: string[];
  python: string;
}

export interface CardData {
  item: Item;
  labels: string[][];
  reel?: Reel;
  rate?: number;
  chart?: Chart;
  note?: string;
}

export interface MapAxis {
  labels: string[];
  edges: string[] | null;
  total: number;
}

export interface MapData {
  x: MapAxis;
  y: MapAxis;
  cells: { x: number; y: number; clips: number; families: number }[];
}

export interface Table {
  name: string;
  columns: string[];
  rows: string[][];
  total: number;
}

export interface ClipData {
  scene: Scene;
  length: number;
  streams: { name: string; isShown: boolean }[];
  unfetched: string[];
  ranges: { start: number; stop: number; step: number; streams: string }[];
  fields: string[][];
  tables: Table[];
  family: { id: string; total: number; cards: CardData[] };
}
