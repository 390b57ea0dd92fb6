// Keeps the page in step with its address. Views change the address, and never each other.

import { addressWith, go, NO_CLIP, read, readJson } from "./address.js";
import { ClipPage } from "./clip.js";
import { Editor } from "./editor.js";
import { Edits } from "./edits.js";
import { openExport } from "./export.js";
import { Facets } from "./facets.js";
import { button, byId } from "./parts.js";
import { element } from "./player/elements.js";
import { Results } from "./results.js";
import { ask, isCancelled, Latest } from "./server.js";
import { Span } from "./span.js";

/** @type {import("./types.js").LakeInfo} */
let lake;
/** @type {{ key: string, result: import("./types.js").Result } | null} */
let found = null;
/** Clicks wait their turn, as each changes the SQL that the one before it wrote. */
let clicks = Promise.resolve();

const searches = new Latest();
const editor = new Editor(run, cancel);
const results = new Results(change);
const clipPage = new ClipPage();
const edits = new Edits((action) => load(action === "drop"));
const facets = new Facets(
  (filter) => change({ filters: [filter] }),
  (column) => go({ facets: JSON.stringify([column, ...(readJson("facets") ?? [])]) }),
);

function currentQuery() {
  return { sql: read("sql") ?? lake.start, partial: read("partial") !== null };
}

/**
 * @param {import("./types.js").Query} query
 * @param {import("./types.js").Change} [change]
 */
async function search(query, change) {
  const extra = readJson("facets") ?? [];
  /** @param {string} sql */
  const keyOf = (sql) => JSON.stringify([sql, query.partial, extra, lake.snapshot]);
  if (!change && found?.key === keyOf(query.sql)) return found.result;
  editor.setBusy(true);
  /** @type {import("./types.js").Result} */
  const result = await searches.ask("search", { ...query, ...change, facets: extra });
  found = { key: keyOf(result.sql), result };
  facets.show(result);
  return result;
}

async function render() {
  const query = currentQuery();
  if (query.sql !== found?.result.sql) editor.show(query.sql);
  try {
    const result = await search(query);
    editor.setBusy(false);
    if (editor.draft === null) editor.show(query.sql);
    document.body.classList.remove("failed");
    await showViews(query, result);
  } catch (error) {
    fail(error);
  }
}

/**
 * @param {import("./types.js").Query} query
 * @param {import("./types.js").Result} result
 */
async function showViews(query, result) {
  const clip = readJson("clip");
  document.title = `${clip?.sample_id ?? lake.name} · cliplake`;
  document.body.classList.toggle("on-clip", clip !== null);
  byId("button", "export").onclick = () => openExport(query, result);
  edits.show({ lake, query, result, clip });
  if (!clip) {
    clipPage.hide();
    results.show(lake, query, result);
    return;
  }
  results.hide();
  const length = await clipPage.show(lake, query, result.count, clip);
  if (length && clipPage.player) edits.useSpan(new Span(clip, length, clipPage.player));
}

/** @param {unknown} error */
function fail(error) {
  if (isCancelled(error)) return;
  editor.setBusy(false);
  editor.fail(error);
  document.body.classList.add("failed");
}

function cancel() {
  searches.cancel();
  fail("Cancelled.");
}

/**
 * @param {string} sql
 * @param {boolean} partial
 */
function run(sql, partial) {
  const changes = { ...NO_CLIP, sql, partial: partial ? 1 : null, at: null };
  history.pushState(null, "", addressWith(changes));
  editor.show(sql);
  return render();
}

/**
 * A click builds on what is in the editor, even if that has not been run yet.
 * @param {import("./types.js").Change} wanted
 */
function change(wanted) {
  const apply = async () => {
    const { sql, partial } = currentQuery();
    const result = await search({ sql: editor.draft ?? sql, partial }, wanted);
    await run(result.sql, partial);
  };
  clicks = clicks.then(apply).catch(fail);
}

/** @param {boolean} leavesClip */
async function load(leavesClip) {
  try {
    lake = await ask("lake");
  } catch (error) {
    return fail(error);
  }
  Object.assign(byId("b", "lake-name"), { textContent: lake.name, title: lake.location });
  byId("span", "snapshot").textContent = `snapshot ${lake.snapshot}`;
  const saved = lake.saved.map(([name, sql]) => button(name, () => run(sql, false), "chip"));
  const list = [element("h3", {}, "Saved"), element("p", { className: "chips" }, ...saved)];
  byId("div", "saved").replaceChildren(...(saved.length ? list : []));
  if (leavesClip) history.pushState(null, "", addressWith(NO_CLIP));
  await render();
}

results.grid.pickerOf = (item) => edits.pickerOf(item);
const filters = byId("button", "filters");
filters.onclick = () => {
  filters.ariaExpanded = String(document.body.classList.toggle("filtering"));
};
addEventListener("hashchange", render);
load(false);
