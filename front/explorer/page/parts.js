// Small pieces that several views use.

import { element } from "./player/elements.js";

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} id
 */
export function byId(tag, id) {
  return /** @type {HTMLElementTagNameMap[Tag]} */ (document.querySelector(`${tag}#${id}`));
}

/**
 * @param {string} text
 * @param {(event: MouseEvent) => void} onclick
 */
export function button(text, onclick, className = "") {
  return element("button", { type: "button", className, onclick }, text);
}

/**
 * @param {HTMLSelectElement} select
 * @param {string[]} names
 * @param {string} chosen
 * @param {string} none what the name "" is called
 */
export function fillSelect(select, names, chosen, none = "") {
  select.replaceChildren(...names.map((value) => element("option", { value }, value || none)));
  select.value = chosen;
}

/** @param {number} count */
export function grouped(count) {
  return count.toLocaleString("en");
}

/**
 * @param {number} count
 * @param {string} plural
 */
export function counted(count, plural) {
  const singular = plural.replace(/ies$/, "y").replace(/s$/, "");
  return `${grouped(count)} ${count === 1 ? singular : plural}`;
}

/**
 * Which frames of its clip an item covers, or "" for all.
 * @param {import("./types.js").Item} item
 */
export function framesText({ frame, start, stop, step = 1 }) {
  if (frame !== undefined) return `frame ${frame}`;
  if (start === undefined) return "";
  return step === 1 ? `frames ${start}:${stop}` : `frames ${start}:${stop}:${step}`;
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

let toastTimer = 0;

/** @param {string} text */
export function toast(text) {
  const output = byId("output", "toast");
  Object.assign(output, { textContent: text, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => output.toggleAttribute("hidden", true), 2500 + 40 * text.length);
}

/**
 * Opens a dialog, which leaves the page when it closes.
 * @param {string} title
 * @param {Node[]} children
 */
export function openDialog(title, ...children) {
  const dialog = element("dialog", { ariaLabel: title }, element("h2", {}, title), ...children);
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}
