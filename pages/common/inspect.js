// Gives a viewer its inspector's sheet. This is a component of its own, so that a click does not resend the scene.

import { connection, isOutdated } from "./connections.js";

export default function ({ data }) {
  const { key, selection } = data;
  const link = connection(key);
  if (isOutdated(link, "inspector", data)) return;
  const sheet = JSON.parse(data.sheet);
  link.inspected = { selection, sheet };
  if (link.viewer?.element.isConnected) link.viewer.inspect(selection, sheet);
}
