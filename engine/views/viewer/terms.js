// Gives the glossary's terms their definitions as tooltips.

import { html } from "./dom.js";

// In a sentence these are usually everyday words, so they are explained only in headings and labels.
const EVERYDAY = new Set(["use", "pass", "view", "plan", "step", "rank", "operation", "tensor", "spread"]);
const OTHER_FORMS = { estimated: "estimate", interpolated: "interpolation", described: "described backend", "falls back": "fallback",
  pinned: "pin", fused: "fusion", const: "constant", lowered: "lowering", bound: "lower bound", alive: "lifespan" };

export class Terms {
  constructor(glossary) {
    this.meanings = new Map(Object.entries(glossary).map(([term, meaning]) => [term.toLowerCase(), meaning]));
    for (const [form, term] of Object.entries(OTHER_FORMS)) this.meanings.set(form, this.meanings.get(term));
    const longestFirst = [...this.meanings.keys()].sort((a, b) => b.length - a.length);
    this.pattern = new RegExp(`(?<![\\w/.])((?:${longestFirst.join("|")})s?)(?![\\w/])`, "i");
    this.explained = new Set(EVERYDAY);
  }

  term(words) {
    const lower = words.toLowerCase();
    return this.meanings.has(lower) ? lower : lower.replace(/s$/, "");
  }

  meaning(words) {
    return this.meanings.get(this.term(words));
  }

  // A cell is explained only if all of it is a term, because cells also hold a model's own names.
  whole(text) {
    return this.meaning(text) ? html("abbr", { title: this.meaning(text) }, text) : text;
  }

  inLabel(text) {
    return text.split(this.pattern).map((part, position) => (position % 2 ? this.whole(part) : part));
  }

  // Prose explains each term once.
  inProse(text) {
    return text.split(this.pattern).map((part, position) => {
      if (position % 2 === 0 || this.explained.has(this.term(part))) return part;
      this.explained.add(this.term(part));
      return this.whole(part);
    });
  }
}
