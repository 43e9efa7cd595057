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

// Items have a `label` and a `name`. The first of these labels that is among them wins, or else the first item.
const chosenAmong = (items, ...labels) => labels.map(label => items.find(item => item.label === label)).find(Boolean) ?? items[0];

function offer(select, items, chosen) {
  select.replaceChildren(...items.map(item => element("option", { value: item.label }, item.name)));
  select.selectedIndex = items.indexOf(chosen);
}

// A name that shows its meaning when it is pointed at, touched or tabbed to.
const term = (name, meaning) => element("span", meaning ? { class: "term", tabindex: 0, "aria-description": meaning } : {}, name);

function showMeaning({ target }) {
  const owner = target.closest?.("[aria-description]"), tip = byId("meaning");
  tip.textContent = owner?.getAttribute("aria-description") ?? "";
  tip.hidden = !tip.textContent;
  if (tip.hidden) return;
  const box = owner.getBoundingClientRect(), room = document.documentElement.clientWidth - tip.offsetWidth - 8;
  tip.style.translate = `${scrollX + Math.max(0, Math.min(box.left, room))}px ${scrollY + box.bottom + 4}px`;
}
for (const event of ["pointerover", "focusin"]) addEventListener(event, showMeaning);
addEventListener("keydown", ({ key }) => { if (key === "Escape") byId("meaning").hidden = true; });

// Pictures laid one over the other. Under a map, the photo is grey.
function tile(description, { photo, map, outline }) {
  const layer = (picture, style, alt = "") => picture && element("img", { src: picture.src, class: style, alt });
  return element("div", { class: "tile" }, layer(photo, map ? "under" : "photo", description), layer(map, "map"), layer(outline, "outline"));
}

// It has the photo's proportions, and a wide one gets more room.
const figure = ({ photo }, content, ...caption) => element(
  "figure", { style: `--aspect:${photo.aspect};--stretch:${photo.aspect ** (photo.aspect > 1 ? 0.8 : 0.4)}` },
  content, caption.some(Boolean) && element("figcaption", {}, caption),
);

// A table stored by column, as a list of rows.
function rowsOf(columns) {
  const entries = Object.entries(columns);
  const cell = ({ names, values }, i) => (names ? names[values[i]] : values[i]);
  return entries[0][1].values.map((_, i) => Object.fromEntries(entries.map(([key, c]) => [key, cell(c, i)])));
}

function grid(style, headings, rows) {
  const head = element("tr", {}, headings.map(text => element("th", {}, element("span", {}, text))));
  const body = element("tbody", {}, rows.map(cells => element("tr", {}, cells)));
  return element("table", { class: style }, element("thead", {}, head), body);
}
