// Draws a `Sheet` of sheets.py: text and tables, in the inspector or in a panel.

import { button, dot, html, keyAt } from "./dom.js";
import { Terms } from "./terms.js";

const PROSE_LENGTH = 30;
const FIGURE_LENGTH = 14;
const INDENT_PIXELS = 12;

const textOf = (cell = "") => (Array.isArray(cell) ? cell.map((part) => textOf(part)).join(" ") : (cell.text ?? cell));

export class SheetPanel {
  constructor(viewer, sheet) {
    this.viewer = viewer;
    this.terms = new Terms(viewer.scene.glossary);
    this.sheet = sheet;
    this.element = html("div", { class: "sheet" });
    this.fill();
    this.element.addEventListener("click", (event) => {
      const key = keyAt(event);
      if (key && !event.target.closest("button")) viewer.select(key);
    });
  }

  fill() {
    this.element.replaceChildren(...this.parts(this.sheet));
  }

  // Of the parts that have a `choice`, one is shown at a time, under a button for each.
  parts({ title, blocks }) {
    const choices = blocks.map(({ choice }) => choice).filter(Boolean);
    const state = choices.length > 0 ? this.viewer.savedState(`choice ${title}`, { choice: null }) : {};
    const chosen = choices.includes(state.choice) ? state.choice : choices[0];
    const offer = (choice) => {
      const click = () => {
        state.choice = choice;
        this.fill();
        this.refresh();
        [...this.element.querySelectorAll('[aria-pressed="true"]')].find(({ name }) => name === title).focus();
      };
      return html("button", { name: title, "aria-pressed": String(choice === chosen), click }, choice);
    };
    const part = (block) => {
      if (!block.choice) return [block.inside?.length ? this.fold(block) : this.block(block)];
      return block.choice === chosen ? [html("div", { class: "buttons choices" }, choices.map(offer)), this.block(block)] : [];
    };
    return blocks.flatMap(part).filter(Boolean);
  }

  // Its buttons stand beside the summary, not in it, because a control must not hold another.
  fold({ title, answer, inside, buttons }) {
    const state = this.viewer.savedState(`fold ${title}`, { isOpen: false });
    const summary = html("summary", {}, html("span", {}, title), answer && this.cell(answer));
    const toggle = ({ target }) => (state.isOpen = target.open);
    const details = html("details", { open: state.isOpen ? "" : null, toggle }, summary, this.parts({ title, blocks: inside }));
    return html("div", { class: "fold" }, details, buttons.map((cell) => this.cell(cell)));
  }

  refresh() {
    for (const row of this.element.querySelectorAll("tbody[data-key]")) {
      row.classList.toggle("lit", this.viewer.lit.has(row.dataset.key));
    }
  }

  block({ title, paragraphs, columns, rows, buttons, is_lead: isLead }) {
    const offered = buttons.map((cell) => this.cell(cell)).filter(Boolean);
    if (!isLead && !paragraphs.length && !rows.length && !offered.length) return null;
    return html(
      "section",
      { class: isLead ? "lead" : null },
      title && html("h4", {}, isLead ? title : this.terms.inLabel(title)),
      paragraphs.map((paragraph) => html("p", {}, this.terms.inProse(paragraph))),
      rows.length > 0 && this.table(columns, rows),
      offered.length > 0 && html("div", { class: "buttons" }, offered),
    );
  }

  table(columns, rows) {
    // In a narrow sheet, a column of sentences moves under its row, and a long figure may wrap.
    const isProse = (column) => column > 0 && rows.some(({ cells }) => textOf(cells[column]).length > PROSE_LENGTH);
    const prose = columns.map((_, column) => columns.length > 3 && isProse(column));
    const kinds = (column, cell) => {
      const names = [columns[column]?.startsWith(">") && "number", prose[column] && "prose", textOf(cell).length > FIGURE_LENGTH && "long"];
      return names.filter(Boolean).join(" ") || null;
    };
    const titles = columns.map((title, column) => html("th", { class: kinds(column) }, this.terms.inLabel(title.replace(/^>/, ""))));
    const body = ({ cells, key, note }) =>
      html(
        "tbody",
        { "data-key": key },
        html("tr", {}, cells.map((cell, column) => html("td", { class: kinds(column, cell) }, this.cell(cell)))),
        note && html("tr", {}, html("td", { class: "note muted", colspan: cells.length }, note)),
      );
    const table = html("table", {}, titles.length > 0 && html("thead", {}, html("tr", {}, titles)), rows.map(body));
    table.style.setProperty("--columns", prose.filter((moves) => !moves).length);
    return table;
  }

  cell(cell) {
    if (typeof cell === "string") return cell;
    if (Array.isArray(cell)) return cell.flatMap((part) => [this.cell(part), " "]);
    const { text, key, action, opens, color, tone, tip, share, indent } = cell;
    if (action === false) return null; // the host cannot carry out actions, as in the HTML report
    if (action !== undefined) return button(text, tip, () => this.viewer.send({ action }));
    if (opens) return button(text, text, () => this.viewer.open(opens));
    const words = key || tip ? text : this.terms.whole(text);
    const link = key && { "data-key": key, href: "#", click: (event) => event.preventDefault() };
    const element = html(key ? "a" : "span", { class: tone, title: tip, ...link }, color && dot(color), words);
    if (indent) element.style.marginLeft = `${indent * INDENT_PIXELS}px`;
    if (share !== undefined) {
      element.classList.add("share");
      element.style.setProperty("--share", `${100 * share}%`);
    }
    return element;
  }
}
