// The viewer's host in the HTML report. There is no server, so it answers from the sheets and drawings in the file.

import { Viewer } from "./viewer.js";

// `levels` has, for each drawing's title, all of its levels by key. The first is the whole model.
const { scene, levels, summary, sheets, absent } = JSON.parse(document.getElementById("data").textContent);
const shown = Object.fromEntries(Object.entries(levels).map(([title, drawings]) => [title, Object.values(drawings)[0]]));

// The level that has a shape or a frame with this key. A layer of a run is best seen open.
function showing(drawings, key) {
  if (drawings[key]?.place?.crumbs.at(-2)?.opens.startsWith("R:")) return drawings[key];
  const holds = ({ shapes, frames }) => [...shapes, ...frames].some((shape) => shape.key === key && !shape.marks.includes("outside"));
  return Object.values(drawings).find(holds);
}

function answer({ select, drawn, open, title }) {
  for (const [name, drawings] of Object.entries(levels)) {
    if (open) shown[name] = (name === title || !open.startsWith("S") ? drawings[open] : null) ?? shown[name];
    else if (!drawn.includes(name)) shown[name] = showing(drawings, select) ?? shown[name];
  }
  viewer.show(scene, Object.values(shown));
  if (!open) viewer.inspect(select, select === null ? summary : (sheets[select] ?? absent));
}

// It answers after the viewer has finished with the click, as a server would.
const viewer = new Viewer(document.body, (event) => queueMicrotask(() => answer(event)));
viewer.show(scene, Object.values(shown));
viewer.inspect(null, summary);
