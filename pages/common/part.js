// Gives a viewer its drawings, or its inspector's sheet. Each is a component of its own, so that a click resends little.

import { connection, receive, showParts } from "./connections.js";

export default function ({ data }) {
  const link = connection(data.key);
  if (receive(link, data)) showParts(link);
}
