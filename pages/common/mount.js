// The viewer's host in the app: a Streamlit component.

import { Viewer } from "glassrun/viewer.js";
import { connection, receive, showParts, viewStates } from "./connections.js";

const EVENTS_RESENT = 8;

export default function ({ data, parentElement, setStateValue }) {
  const { key, height, session } = data;
  const link = connection(key);
  if (!receive(link, data)) return;
  if (!link.viewer || !parentElement.contains(link.viewer.element)) {
    link.viewer = new Viewer(parentElement, (event) => link.send(event), viewStates);
    link.shown = {};
  }
  // Streamlit may merge two quick messages into one, so each carries the last few events, numbered.
  link.send = (event) => {
    const number = Math.max(Date.now(), (link.events.at(-1)?.number ?? 0) + 1);
    link.events = [...link.events.slice(-EVENTS_RESENT), { number, session, ...event }];
    setStateValue("events", link.events);
  };
  link.viewer.element.style.setProperty("--viewer-height", height);
  showParts(link);
}
