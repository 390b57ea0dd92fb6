// The bar of edits. They apply to the open clip or its marked span, or else to the picked cards,
// or else to the whole result.

import { button, byId, counted, framesText, messageOf, openDialog, toast } from "./parts.js";
import { element, isTyping } from "./player/elements.js";
import { ask } from "./server.js";

/**
 * @typedef {import("./types.js").Item} Item
 * @typedef {object} Context
 * @property {import("./types.js").LakeInfo} lake
 * @property {import("./types.js").Query} query
 * @property {import("./types.js").Result} result
 * @property {Item | null} clip
 */

export class Edits {
  #bar = byId("footer", "edits");
  #undo = byId("button", "undo");
  /** @type {Map<string, Item>} */
  #picked = new Map();
  /** @type {Context | null} */
  #context = null;
  /** @type {import("./span.js").Span | null} */
  #span = null;
  #onEdited;

  /** @param {(action: string) => void} onEdited */
  constructor(onEdited) {
    this.#onEdited = onEdited;
    this.#undo.onclick = () =>
      ask("undo", {})
        .then(toast, (error) => toast(messageOf(error)))
        .then(() => onEdited("undo"));
    addEventListener("keydown", (event) => {
      if (isTyping(event)) return;
      if (event.key === "i") this.#mark("first");
      if (event.key === "o") this.#mark("last");
    });
  }

  /** @param {Context} context */
  show(context) {
    if (context.query.sql !== this.#context?.query.sql) this.#unpick();
    if (JSON.stringify(context.clip) !== JSON.stringify(this.#context?.clip)) this.#span = null;
    this.#context = context;
    const { canEdit, lastEdit } = context.lake;
    this.#bar.hidden = !canEdit;
    Object.assign(this.#undo, { hidden: !lastEdit, title: lastEdit ?? "" });
    this.#draw();
  }

  /** @param {import("./span.js").Span} span on the open clip */
  useSpan(span) {
    this.#span = span;
    this.#draw();
  }

  /** @param {Item} item */
  pickerOf(item) {
    if (!this.#context?.lake.canEdit) return null;
    const key = JSON.stringify(item);
    const ariaLabel = `Pick ${item.sample_id} ${framesText(item)}`.trim();
    const box = element("input", { type: "checkbox", checked: this.#picked.has(key), ariaLabel });
    box.onchange = () => {
      if (box.checked) this.#picked.set(key, item);
      else this.#picked.delete(key);
      this.#draw();
    };
    return element("label", { className: "picker" }, box);
  }

  /** @param {"first" | "last"} end */
  #mark(end) {
    if (!this.#context?.lake.canEdit) return;
    this.#span?.mark(end);
    this.#draw();
  }

  #unpick() {
    this.#picked.clear();
    for (const box of document.querySelectorAll(".picker input"))
      Reflect.set(box, "checked", false);
  }

  /**
   * @param {Context} context
   * @returns {{ items: Item[] | null, name: string }}
   */
  #target({ clip, result }) {
    if (clip) {
      const item = this.#span?.item ?? clip;
      return { items: [item], name: framesText(item) || "this clip" };
    }
    if (!this.#picked.size)
      return { items: null, name: `all ${counted(result.count, result.kind)}` };
    const name = counted(this.#picked.size, `picked ${result.kind}`);
    return { items: [...this.#picked.values()], name };
  }

  #draw() {
    if (!this.#context) return;
    const { lake, query, result, clip } = this.#context;
    const { items, name } = this.#target(this.#context);
    const target = { ...query, items, snapshot: lake.snapshot };
    const isOfClips = items ? !framesText(items[0]) : result.kind === "clips";
    const clips = isOfClips ? name : `the whole ${clip ? "clip" : "clips"} of ${name}`;
    const clear = () => {
      if (clip) this.#span?.clear();
      else this.#unpick();
      this.#draw();
    };
    const save = () =>
      this.#confirm(`Add ${name} to a saved selection`, "Add", { ...target, action: "save" }, [
        field(
          "Name",
          "name",
          lake.saved.map(([name]) => name),
        ),
      ]);
    const set = () =>
      this.#confirm(`Set a column of ${clips}`, "Set", { ...target, action: "set" }, [
        field("Column", "name", result.columns),
        field("Value", "value", ["true", "false"]),
      ]);
    const drop = () =>
      this.#confirm(`Drop ${clips}`, "Drop", { ...target, action: "drop" }, [
        element("p", {}, "They leave the lake from the next snapshot on. Undo brings them back."),
      ]);
    const fetch = () => {
      const size = element("pre", {}, "Working out the size…");
      this.#confirm(`Fetch ${clips}`, "Fetch", { ...target, action: "fetch" }, [size]);
      ask("fetch-size", target)
        .catch(messageOf)
        .then((text) => size.replaceChildren(text));
    };
    const parts = [element("b", {}, name[0].toUpperCase() + name.slice(1))];
    if (clip ? this.#span?.item : items) parts.push(button("Clear", clear, "link"));
    if (this.#span) {
      parts.push(button("Start span (I)", () => this.#mark("first"), "quiet"));
      parts.push(button("End span (O)", () => this.#mark("last"), "quiet"));
    }
    const actions = [button("Save…", save), button("Set column…", set), button("Drop…", drop)];
    if (lake.hasUnfetched) actions.push(button("Fetch…", fetch));
    for (const action of actions) action.disabled = !items && !result.count;
    this.#bar.replaceChildren(...parts, element("span", { className: "tools" }, ...actions));
  }

  /**
   * @param {string} title
   * @param {string} verb
   * @param {{ action: string }} edit
   * @param {HTMLElement[]} fields
   */
  #confirm(title, verb, edit, fields) {
    const problem = element("p", { className: "problem", role: "alert" });
    const submit = element("button", { type: "submit", className: "primary" }, verb);
    const cancel = button("Cancel", () => dialog.close(), "quiet");
    const actions = element("p", { className: "actions" }, cancel, submit);
    const form = element("form", {}, ...fields, problem, actions);
    form.onsubmit = async (event) => {
      event.preventDefault();
      submit.disabled = cancel.disabled = true;
      try {
        toast(await ask("edit", { ...edit, ...Object.fromEntries(new FormData(form)) }));
        dialog.close();
        this.#unpick();
        this.#onEdited(edit.action);
      } catch (error) {
        problem.textContent = messageOf(error);
        submit.disabled = cancel.disabled = false;
      }
    };
    const dialog = openDialog(title, form);
  }
}

/**
 * @param {string} label
 * @param {string} name
 * @param {string[]} suggestions
 */
function field(label, name, suggestions) {
  const options = suggestions.map((value) => element("option", { value }));
  const input = element("input", { name, required: name === "name", autocomplete: "off" });
  input.setAttribute("list", `${name}s`);
  return element("label", {}, label, input, element("datalist", { id: `${name}s` }, ...options));
}
