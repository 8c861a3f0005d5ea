// What a person has done to the panels: zoom, tabs, colouring. It outlives a panel, and a host can keep it.

const MAX_STATES = 200;
const MAX_SENT = 24; // the most recently used
const QUIET_MS = 200;

export class States {
  // Viewers that are given the same Map share their states.
  constructor(held, send) {
    this.held = held;
    this.send = send;
    this.scene = "";
    this.kept = null; // the states that the host has for this scene, by name, or null if it keeps none
  }

  // Returns an object for its owner to change in place. A link may hold anything, so each field's type is checked.
  get(name, initial) {
    const key = `${this.scene} ${name}`;
    const entry = this.held.get(key) ?? { scene: this.scene, name, initial: JSON.stringify(initial), state: this.restored(name, initial) };
    this.held.delete(key);
    this.held.set(key, entry);
    if (this.held.size > MAX_STATES) this.held.delete(this.held.keys().next().value);
    return entry.state;
  }

  restored(name, initial) {
    const kept = this.kept?.[name] ?? {};
    const fits = (value, like) => (like === null ? typeof value === "string" : value?.constructor === like.constructor);
    return Object.fromEntries(Object.entries(initial).map(([field, value]) => [field, fits(kept[field], value) ? kept[field] : value]));
  }

  // As after a reload, or in a link that was just opened.
  get areFromHost() {
    return Object.keys(this.kept ?? {}).length > 0 && ![...this.held.values()].some(({ scene }) => scene === this.scene);
  }

  // Call this after anything that may have changed a state. The host is told once the person pauses.
  touch() {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.flush(), QUIET_MS);
  }

  flush() {
    if (!this.kept) return;
    const recent = [...this.held.values()].filter(({ scene }) => scene === this.scene).slice(-MAX_SENT);
    const differs = ({ name, initial, state }) => JSON.stringify(state) !== (name in this.kept ? JSON.stringify(this.kept[name]) : initial);
    const states = structuredClone(Object.fromEntries(recent.filter(differs).map(({ name, state }) => [name, state])));
    if (!Object.keys(states).length) return;
    this.kept = { ...this.kept, ...states };
    this.send({ states });
  }
}
