// What mount.js and inspect.js share. It lasts as long as the browser tab, across Streamlit's reruns and pages.

// Each component has its own copy of this module, so the state hangs on the window.
window.glassrun ??= { viewStates: new Map(), connections: new Map() };

export const viewStates = window.glassrun.viewStates;

const connections = window.glassrun.connections;

// The state of the viewer with this key. Streamlit may run either of its two components first.
export function connection(key) {
  if (!connections.has(key)) connections.set(key, { viewer: null, scene: null, inspected: null, events: [] });
  return connections.get(key);
}
