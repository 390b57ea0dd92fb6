// Taking the result away: as selection.jsonl, or as the Python that selects it.

import { button, counted, openDialog, toast } from "./parts.js";
import { element } from "./player/elements.js";

/**
 * @param {import("./types.js").Query} query
 * @param {import("./types.js").Result} result
 */
export function openExport({ sql, partial }, { count, kind, python }) {
  const code = element("pre", {}, python);
  const copy = async () => {
    getSelection()?.selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(python);
      copier.textContent = "Copied";
    } catch {
      // Only a secure page that is not inside another's may use the clipboard.
      toast("The code is selected. Press Ctrl+C to copy it.");
    }
  };
  const copier = button("Copy Python", copy);
  const href = `api/selection.jsonl?${new URLSearchParams({ sql, partial: String(partial) })}`;
  const link = { href, download: "selection.jsonl", className: "button primary" };
  const actions = element(
    "p",
    { className: "actions" },
    button("Close", () => dialog.close(), "quiet"),
    copier,
    element("a", link, "Download selection.jsonl"),
  );
  const dialog = openDialog(`Export ${counted(count, kind)}`, code, actions);
}
