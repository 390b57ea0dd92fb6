// Building the page. Text only ever becomes text nodes, so that markup in a lake stays text.

/**
 * An element with these properties and children. A name with a dash is an attribute.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, unknown>} properties
 * @param {(Node | string | null)[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, properties = {}, ...children) {
  const made = document.createElement(tag);
  made.append(...children.filter((child) => child !== null));
  for (const [name, value] of Object.entries(properties)) {
    if (name.includes("-")) made.setAttribute(name, String(value));
    else Reflect.set(made, name, value);
  }
  return made;
}

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 * @param {Node[]} children
 */
export function svg(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const ICONS = {
  play: "M4 2l10 6-10 6z",
  pause: "M3.5 2h3v12h-3zm6 0h3v12h-3z",
  previous: "M3 3h2v10H3zm10 0v10L6 8z",
  next: "M11 3h2v10h-2zM3 3l7 5-7 5z",
};

/** @param {keyof typeof ICONS} name */
export function icon(name) {
  return svg("svg", { viewBox: "0 0 16 16", class: "icon" }, svg("path", { d: ICONS[name] }));
}

/** @param {string} colour */
export function swatch(colour) {
  const made = element("i", { className: "swatch" });
  made.style.background = colour;
  return made;
}

/**
 * Whether a key is meant for a field, or for a shortcut of the browser's.
 * @param {KeyboardEvent} event
 */
export function isTyping(event) {
  const fields = "textarea, select, dialog, input:not([type=range], [type=checkbox])";
  const isInField = event.target instanceof Element && event.target.closest(fields) !== null;
  return isInField || event.ctrlKey || event.metaKey || event.altKey;
}
