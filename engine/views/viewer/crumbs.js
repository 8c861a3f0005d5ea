// Draws a `Place` of navigation.py: the breadcrumb, and a button for each layer of the run around the open module.

import { html } from "./dom.js";

export function placeElement({ level, crumbs, siblings, back }, open) {
  if (!back) return null;
  const crumb = ({ opens, title }) =>
    opens === level ? html("b", { "aria-current": "location" }, title) : html("button", { type: "button", click: () => open(opens) }, title);
  const sibling = ({ opens, number, tip, color, odd }) => {
    const attributes = { type: "button", title: tip, "aria-label": tip, "aria-pressed": String(opens === level), tint: color };
    return html("button", { ...attributes, class: odd ? "odd" : null, click: () => open(opens) }, number);
  };
  const keys = html("span", { class: "muted keys" }, siblings.length ? "Esc goes back, ← → to other layers" : "Esc goes back");
  return html(
    "div",
    { class: "place" },
    html("nav", { "aria-label": "Open modules" }, crumbs.map(crumb), keys),
    siblings.length > 0 && html("div", { class: "siblings", role: "group", "aria-label": "Alike layers" }, siblings.map(sibling)),
  );
}
