// The SVG elements of a drawing's shapes, arrows and frames.

import { svg } from "./dom.js";
import { HEAT_COLOR } from "./minimap.js";

const SMALL_KINDS = new Set(["tensor", "constant", "copy"]);
const CHARACTER_WIDTH = 6;
const BAR_INSET = 6;

export function shapeElement({ key, kind, x, y, width, height, lines, color, colors, name, heat, marks, shares, opens }) {
  const small = SMALL_KINDS.has(kind);
  const rx = { tensor: 8, copy: 8, port: 14, constant: 1 }[kind] ?? 4;
  const outline =
    kind === "permute"
      ? svg("path", { d: `M10 0H${width - 10}L${width} ${height / 2}L${width - 10} ${height}H10L0 ${height / 2}Z` })
      : svg("rect", { width, height, rx });
  const texts = lines.map((line, row) => {
    const isOddity = marks.includes("odd") && row === lines.length - 1;
    const kinds = [(row > 0 || small) && "fact", isOddity && "oddity"].filter(Boolean).join(" ");
    return svg("text", { x: width / 2, y: small ? 11.5 : 14.5 + 12 * row, class: kinds || null }, line);
  });
  const pile = marks.includes("stack") && [6, 3].map((shift) => svg("rect", { class: "pile", x: shift, y: shift / 1.5, width, height, rx }));
  const plus = opens && svg("path", { class: "plus", d: "M6 10.5h7M9.5 7v7" });
  const remarks = [kind === "copy" && "drawn again here, far from its def", opens && "Double-click to open"];
  const tip = svg("title", {}, [...lines, name, ...remarks].filter(Boolean).join("\n"));
  const heated = heat !== null && !key.startsWith("%");
  const attributes = { class: ["node", kind, ...marks].join(" "), "data-key": key, "data-opens": opens, transform: `translate(${x} ${y})` };
  const element = svg("g", { ...attributes, tint: heated ? HEAT_COLOR : color }, tip, pile, outline, plus, texts, shares && bar(shares, width, height));
  if (heated) element.style.setProperty("--strength", `${65 * heat}%`);
  else if (colors) element.style.setProperty("--strength", "38%");
  return element;
}

// A closed group's time, divided among the backends and the Permutes.
function bar(shares, width, height) {
  let x = BAR_INSET;
  const parts = shares.map(([color, share]) => {
    const part = svg("rect", { x, y: height - 6.5, width: share * (width - 2 * BAR_INSET), height: 3, fill: color });
    x += share * (width - 2 * BAR_INSET);
    return part;
  });
  return svg("g", { class: "shares" }, parts);
}

export function arrowElement({ key, points, label, is_cyclic: isCyclic }) {
  const [[x, y], [tipX, tipY]] = points.slice(-2);
  const [dx, dy] = [(tipY - y) * 0.45, (x - tipX) * 0.45];
  const d = `M${points[0]}C${points.slice(1, -1).join(" ")}`;
  const head = svg("path", { class: "head", d: `M${x + dx} ${y + dy}L${tipX} ${tipY}L${x - dx} ${y - dy}Z` });
  const isClear = Math.abs(dy) < 1; // an arrow that comes in at a slant would run through its label
  const text = label && isClear && svg("text", { x: tipX + 7, y: tipY - 2.5 }, label);
  const tip = svg("title", {}, label ? `${key} · ${label}` : key);
  return svg("g", { class: isCyclic ? "edge back" : "edge", "data-key": key }, tip, svg("path", { class: "grip", d }), svg("path", { d }), head, text);
}

export function frameElement({ key, name, lines: [title, facts], color, x, y, width, height, opens }) {
  const room = Math.floor((width - 12) / CHARACTER_WIDTH);
  const parts = facts.split(" · ");
  while (parts.length && title.length + parts.join(" · ").length + 2 > room) parts.pop();
  const words = title.length > room ? `${title.slice(0, room - 1)}…` : title;
  const label = svg("text", { x: x + 7, y: y + 13 }, words, svg("tspan", { dx: 6 }, parts.join(" · ")));
  const tip = svg("title", {}, [title, name, facts, opens && "Double-click to close"].filter(Boolean).join("\n"));
  return svg("g", { class: "frame", "data-key": key, "data-opens": opens, tint: color }, tip, svg("rect", { x, y, width, height, rx: 7 }), label);
}
