// What mount.js and inspect.js share. It lasts as long as the browser tab, across Streamlit's reruns and pages.

export const viewStates = new Map();

const connections = new Map();

// The state of the viewer with this key. Streamlit may run either of its two components first.
export function connection(key) {
  if (!connections.has(key)) connections.set(key, { viewer: null, scene: null, inspected: null, events: [] });
  return connections.get(key);
}
