// Small builders. Text only ever enters the page as text nodes, so no name is markup.

const byId = id => document.getElementById(id);
const unique = items => [...new Set(items)];

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter(child => child || child === 0));
  return node;
}

const element = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

const shape = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const card = (title, ...content) => element("div", { class: "card" }, element("h4", {}, title), ...content);

function number(value) {
  if (value === null || value === undefined) return "–";
  if (value === 0) return "0";
  const size = Math.abs(value);
  return size < 0.001 || size >= 999.5 ? value.toExponential(2).replace("+", "") : value.toPrecision(3);
}

// Keeps the choice where the new options still have it.
function offer(select, values, titles = values) {
  const chosen = select.value;
  select.replaceChildren(...values.map((value, i) => element("option", { value }, titles[i])));
  if (values.map(String).includes(chosen)) select.value = chosen;
}

// A table stored by column, as a list of rows.
function rowsOf(columns) {
  const entries = Object.entries(columns);
  const cell = ({ names, values }, i) => (names ? names[values[i]] : values[i]);
  return entries[0][1].values.map((_, i) => Object.fromEntries(entries.map(([key, c]) => [key, cell(c, i)])));
}

// A narrow heading wraps after an underscore, not inside a word.
const breakable = text => text.split(/(?<=_)/).flatMap(part => [part, element("wbr")]);

function grid(style, headings, rows) {
  const head = element("tr", {}, headings.map(text => element("th", {}, element("span", {}, breakable(text)))));
  const body = element("tbody", {}, rows.map(cells => element("tr", {}, cells)));
  return element("table", { class: style }, element("thead", {}, head), body);
}
