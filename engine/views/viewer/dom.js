// Small tools for all panels. Text only ever enters the page through text nodes, so a model's names stay text.

const SVG = "http://www.w3.org/2000/svg";
const DRAG_PIXELS = 4;

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (name === "tint") element.style.setProperty("--tint", value);
    else if (value !== undefined && value !== null) element.setAttribute(name, value);
  }
  for (const child of children.flat(2)) if (child || child === 0) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) => fill(document.createElementNS(SVG, tag), attributes, children);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const largest = (values, least = 0) => values.reduce((most, value) => Math.max(most, value), least);
const smallest = (values) => values.reduce((least, value) => Math.min(least, value), Infinity);
const dot = (color) => html("span", { class: "dot", tint: color });
const keyAt = (event) => event.target.closest("[data-key]")?.dataset.key ?? null;

function button(text, title, click) {
  return html("button", { type: "button", title, "aria-label": title, click }, text);
}

function scaled(value, units) {
  const [unit, length] = units.find(([, length]) => value >= length) ?? units.at(-1);
  const amount = value / length;
  return `${Number(amount.toPrecision(amount >= 1000 ? 4 : 3))} ${unit}`;
}

const duration = (us) => scaled(us, [["s", 1e6], ["ms", 1e3], ["µs", 1]]);
const size = (bytes) => scaled(bytes, [["GiB", 2 ** 30], ["MiB", 2 ** 20], ["KiB", 2 ** 10], ["B", 1]]);

// At most once a frame, however often it is asked for.
function framed(work) {
  let asked = false;
  return () => {
    if (asked) return;
    asked = true;
    requestAnimationFrame(() => {
      asked = false;
      work();
    });
  };
}

// Dragging calls `pan(dx, dy)`; a press that does not move calls `click(key)`.
function dragOrClick(element, pan, click) {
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

// The wheel calls `zoom(factor, x, y)`, with the pointer's place in the element.
function wheelZoom(element, zoom) {
  const turn = (event) => {
    event.preventDefault();
    const box = element.getBoundingClientRect();
    const pixels = clamp(event.deltaY * (event.deltaMode ? 30 : 1), -200, 200);
    zoom(Math.exp(-pixels / 400), event.clientX - box.left, event.clientY - box.top);
  };
  element.addEventListener("wheel", turn, { passive: false });
}
