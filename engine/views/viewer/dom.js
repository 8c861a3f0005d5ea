// Helpers that build elements and handle the pointer. All text goes into text nodes, so a model's names stay text.

import { clamp } from "./numbers.js";

const SVG = "http://www.w3.org/2000/svg";
const DRAG_PIXELS = 4;

// A function among the attributes becomes an event listener. Children that are false or null are skipped.
export function populate(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (name === "tint") element.style.setProperty("--tint", value);
    else if (value !== undefined && value !== null) element.setAttribute(name, value);
  }
  for (const child of children.flat(2)) if (child || child === 0) element.append(child);
  return element;
}

export const html = (tag, attributes = {}, ...children) => populate(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) => populate(document.createElementNS(SVG, tag), attributes, children);
export const dot = (color) => html("span", { class: "dot", tint: color });
export const keyAt = (event) => event.target.closest("[data-key]")?.dataset.key ?? null;

export function button(text, title, click) {
  return html("button", { type: "button", title, "aria-label": title, click }, text);
}

// Returns a function that schedules `work` for the next animation frame. Repeated calls run it only once.
export function oncePerFrame(work) {
  let scheduled = false;
  return () => {
    if (scheduled) return;
    scheduled = true;
    requestAnimationFrame(() => {
      scheduled = false;
      work();
    });
  };
}

// Dragging calls `pan(dx, dy)`; a press that does not move calls `click(key)`.
export function onDragOrClick(element, pan, click) {
  element.addEventListener("pointerdown", (down) => {
    if (down.button) return;
    const key = keyAt(down);
    const listening = new AbortController();
    const { signal } = listening;
    let last = down;
    const move = (event) => {
      const [dx, dy] = [event.clientX - last.clientX, event.clientY - last.clientY];
      if (last === down && Math.hypot(dx, dy) < DRAG_PIXELS) return;
      last = event;
      pan(dx, dy);
    };
    const release = () => {
      listening.abort();
      if (last === down) click(key);
    };
    window.addEventListener("pointermove", move, { signal });
    window.addEventListener("pointerup", release, { signal });
    window.addEventListener("pointercancel", () => listening.abort(), { signal });
  });
}

// The wheel calls `zoom(factor, x, y)`, with the pointer's position in the element.
export function onWheelZoom(element, zoom) {
  const turn = (event) => {
    event.preventDefault();
    const box = element.getBoundingClientRect();
    const pixels = clamp(event.deltaY * (event.deltaMode ? 30 : 1), -200, 200);
    zoom(Math.exp(-pixels / 400), event.clientX - box.left, event.clientY - box.top);
  };
  element.addEventListener("wheel", turn, { passive: false });
}
