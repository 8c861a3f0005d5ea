// The viewer's host in a notebook: an anywidget, whose Python half is widget.py.

import { html } from "glassrun/dom.js";
import { Viewer } from "glassrun/viewer.js";

function statusOf({ metrics, undo, redo, inBody, messages }, send) {
  const metric = ({ name, value, note, change, better }) => {
    const figure = html("span", {}, html("b", {}, value), " ", html("span", { class: better ? "good" : "bad" }, change));
    return html("div", { "data-figure": name }, html("small", { class: "muted" }, name), figure, html("small", { class: "muted" }, note));
  };
  const button = (label, command, what) => {
    const attributes = { type: "button", title: what && `${label}: ${what}`, disabled: what ? null : "" };
    return html("button", { ...attributes, click: () => send({ command }) }, label);
  };
  const buttons = [inBody && button("Back out", "back", "leave this body"), button("Undo", "undo", undo), button("Redo", "redo", redo)];
  const alerts = messages.map((message) => html("p", { role: "alert" }, message));
  return [...metrics.map(metric), html("nav", {}, buttons), ...alerts];
}

function render({ model, el }) {
  // A shadow root keeps the viewer's style and the notebook's apart.
  const host = el.appendChild(html("div"));
  const root = host.attachShadow({ mode: "open" });
  root.append(html("style", {}, model.get("_style")));
  host.dataset.lmSuppressShortcuts = "true"; // JupyterLab would take the letters of a search for its commands

  const send = (event) => model.send(event);
  const viewer = new Viewer(root, send);
  const status = html("div", { class: "status" });
  viewer.element.prepend(status);

  let shown = [];
  const update = () => {
    const parts = [model.get("_scene"), model.get("_drawing")];
    if (parts.some((part, position) => part !== shown[position])) viewer.show(JSON.parse(parts[0]), [JSON.parse(parts[1])]);
    shown = parts;
    const { selection, sheet } = JSON.parse(model.get("_inspected"));
    viewer.inspect(selection, sheet);
    status.replaceChildren(...statusOf(JSON.parse(model.get("_status")), send));
  };
  for (const name of ["_scene", "_drawing", "_inspected", "_status"]) model.on(`change:${name}`, update);
  update();
}

export default { render };
