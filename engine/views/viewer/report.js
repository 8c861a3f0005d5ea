// The viewer's host in the HTML report. There is no server, so it answers from the sheets and drawings in the file.

import { Viewer } from "./viewer.js";

const { scene, sections, summary, sheets, absent } = JSON.parse(document.getElementById("data").textContent);
const graphSlot = scene.columns[0].slots[0];
const [whole] = graphSlot.panels;
let opened = null; // the key of the section that has a tab beside the whole graph

const holds = (drawing, key) => drawing?.shapes.some((shape) => shape.key === key);
const isShown = (section) => viewer.slots[0].data === sections[section];

function open(section) {
  opened = section;
  graphSlot.panels = section ? [whole, sections[section]] : [whole];
  viewer.show(scene);
  viewer.slots[0].openTab(graphSlot.panels.at(-1).title);
}

function sheetOf(key) {
  const sheet = key === null ? summary : (sheets[key] ?? absent);
  if (!sections[key]) return sheet;
  const toggle = { text: isShown(key) ? "Collapse" : "Expand", action: key };
  return { ...sheet, blocks: [{ paragraphs: [], rows: [], buttons: [toggle] }, ...sheet.blocks] };
}

function answer({ select, toggle, action }) {
  const section = toggle ?? action;
  const key = section ?? select;
  if (section) open(isShown(section) ? null : section);
  else if (!holds(viewer.slots[0].data, key)) {
    const holder = [opened, ...Object.keys(sections)].find((section) => holds(sections[section], key));
    if (holder) open(holder);
  }
  viewer.inspect(key, sheetOf(key));
}

// It answers after the viewer has finished with the click, as a server would.
const viewer = new Viewer(document.body, (event) => queueMicrotask(() => answer(event)));
viewer.show(scene);
viewer.inspect(null, summary);
