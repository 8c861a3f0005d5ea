// Gives a viewer its inspector's sheet. This is a component of its own, so that a click does not resend the scene.

import { connection } from "./connections.js";

export default function ({ data }) {
  const { key, selection } = data;
  const sheet = JSON.parse(data.sheet);
  const link = connection(key);
  link.inspected = { selection, sheet };
  if (link.viewer?.element.isConnected) link.viewer.inspect(selection, sheet);
}
