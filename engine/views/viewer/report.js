// The viewer's host in the HTML report. There is no server, so it answers a selection from the sheets in the file.

import { Viewer } from "./viewer.js";

const { scene, summary, sheets, absent } = JSON.parse(document.getElementById("data").textContent);
const viewer = new Viewer(document.body, ({ select, toggle }) => {
  const key = toggle ?? select;
  // Answer after the viewer has finished with the click, as a server would.
  queueMicrotask(() => viewer.inspect(key, key === null ? summary : (sheets[key] ?? absent)));
});
viewer.show(scene);
viewer.inspect(null, summary);
