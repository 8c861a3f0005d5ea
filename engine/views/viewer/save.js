// Saves a drawing as an SVG file that needs no style sheet.

import { html, svg } from "./dom.js";

const MARGIN = 12;
const KEY_ROW = 16;
const PAINTS = ["fill", "stroke"];
const STYLES = ["stroke-width", "stroke-dasharray", "stroke-opacity", "fill-opacity", "opacity"];
const TEXT_STYLES = ["font-size", "font-weight", "text-anchor"];

// Browsers give a mixed colour as `color(srgb r g b)`, which many SVG editors cannot read.
function plainColor(color) {
  const channels = color.match(/^color\(srgb (\S+) (\S+) ([^\s)]+)/)?.slice(1);
  return channels ? `rgb(${channels.map((channel) => Math.round(255 * channel)).join(", ")})` : color;
}

function styledCopy(element) {
  if (element.localName === "title") return element.cloneNode(true);
  const [copy, style] = [element.cloneNode(false), getComputedStyle(element)];
  for (const name of ["class", "style", "data-key"]) copy.removeAttribute(name);
  for (const name of PAINTS) copy.setAttribute(name, plainColor(style.getPropertyValue(name)));
  for (const name of [...STYLES, ...(element.matches("text, tspan") ? TEXT_STYLES : [])]) copy.setAttribute(name, style.getPropertyValue(name));
  for (const child of element.childNodes) {
    if (child.nodeType === Node.TEXT_NODE) copy.append(child.data);
    else if (!child.matches(".grip")) copy.append(styledCopy(child));
  }
  return copy;
}

// `content` is a group in the page. `key` is a list of [words, colour], which is drawn above it.
export function standaloneSvg(content, key) {
  const box = content.getBBox();
  const { color, backgroundColor, fontFamily } = getComputedStyle(content.closest(".slot"));
  const top = MARGIN + KEY_ROW * key.length;
  const [width, height] = [Math.ceil(Math.max(box.width, 220) + 2 * MARGIN), Math.ceil(box.height + top + MARGIN)];
  const drawing = styledCopy(content);
  drawing.setAttribute("transform", `translate(${MARGIN - box.x} ${top - box.y})`);
  const entries = key.map(([words, fill], row) => [
    svg("rect", { x: MARGIN, y: 6 + KEY_ROW * row, width: 9, height: 9, fill }),
    svg("text", { x: MARGIN + 14, y: 14 + KEY_ROW * row, fill: color, "font-size": 11 }, words),
  ]);
  const attributes = { width, height, viewBox: `0 0 ${width} ${height}`, "font-family": fontFamily };
  const paper = svg("rect", { width, height, fill: plainColor(backgroundColor) });
  return new XMLSerializer().serializeToString(svg("svg", attributes, paper, entries, drawing));
}

export function download(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "image/svg+xml" }));
  html("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
