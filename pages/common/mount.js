// The viewer's host in the app: a Streamlit component.

import { Viewer } from "glassrun/viewer.js";
import { connection, isOutdated, viewStates } from "./connections.js";

const EVENTS_RESENT = 8;

export default function ({ data, parentElement, setStateValue }) {
  const { key, height, scene, session } = data;
  const link = connection(key);
  if (isOutdated(link, "viewer", data)) return;
  if (!link.viewer || !parentElement.contains(link.viewer.element)) {
    link.viewer = new Viewer(parentElement, (event) => link.send(event), viewStates);
    link.scene = null;
  }
  // Streamlit may merge two quick messages into one, so each carries the last few events, numbered.
  link.send = (event) => {
    const number = Math.max(Date.now(), (link.events.at(-1)?.number ?? 0) + 1);
    link.events = [...link.events.slice(-EVENTS_RESENT), { number, session, ...event }];
    setStateValue("events", link.events);
  };
  link.viewer.element.style.setProperty("--viewer-height", height);
  if (scene === link.scene) return;
  link.scene = scene;
  link.viewer.show(JSON.parse(scene));
  if (link.inspected) link.viewer.inspect(link.inspected.selection, link.inspected.sheet);
}
