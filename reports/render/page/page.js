// Builds every model's parts, since all are printed, and on screen shows those of the chosen one.

const galleries = JSON.parse(byId("galleries").textContent);
const runs = JSON.parse(byId("data").textContent).map(run => ({ ...run, summary: rowsOf(run.summary), subgroups: rowsOf(run.subgroups) }));
const views = runs.flatMap((run, r) => run.models.map((model, m) => ({ run, model, r, m, images: imagesOf(galleries[r], model.key) })));
const controls = [...document.querySelectorAll("main :is(select, input)")];
let imagesShown = PAGE_OF_IMAGES;

const explainerOf = (run, label) => run.explainers.find(explainer => explainer.label === label);

const modelPart = ({ r, m, model }, content) =>
  element("div", { "data-run": r, "data-of": m }, element("h3", {}, model.heading), content);

function showVerdict(view) {
  const { run, model, r, m } = view, place = byId(`verdict-${r}-${m}`);
  const rows = model.verdicts.map(row => {
    const { name, meaning } = explainerOf(run, row.explainer);
    return { ...row, name, meaning, style: row.verdict + (row.recommended ? " chosen" : "") };
  });
  if (model.control !== null) rows.push({ name: "Best control", value: model.control, low: null, high: null, style: "control", remark: "made without the model" });
  // All models share a scale, so that their pictures can be compared.
  const scale = scaleOf([0, 2 * run.margin, ...run.models.flatMap(own => [own.control, ...own.verdicts.flatMap(row => [row.value, row.low, row.high])])]);
  place.querySelector(".plot")?.append(intervalPlot(rows, scale, { chance: 0, margin: run.margin, decimals: 2 }));
  if (model.suspects) place.querySelector(".suspects").append(mosaic(model.suspects));
  showExamples(view, place.querySelector(".examples"));
  const link = place.querySelector(".next a");
  if (!link) return;
  link.hidden = !view.images.mapped.length;
  link.addEventListener("click", () => restore({ run: r, model: m, "gallery-explainer": model.explainer }));
}

function intervalsOf({ run, model }) {
  return run.metrics.flatMap(metric => {
    const rows = run.summary.filter(row => row.model === model.key && row.metric === metric.label)
      .sort((a, b) => metric.sign * (b.value - a.value))
      .map(row => {
        const { name, meaning, colour } = explainerOf(run, row.explainer);
        return { ...row, name: name + (row.missing ? ` (n=${row.images})` : ""), meaning, colour };
      });
    const title = [`${metric.name} `, element("small", {}, `${metric.better} is better · ${model.key}`)];
    const meaning = element("p", { class: "caption" }, metric.meaning);
    return rows.length ? [card(title, meaning, intervalPlot(rows, metricScale(rows, metric), metric))] : [];
  });
}

// What one model's subgroups can be divided and scored by, and the menus' choice where it has that.
function divisionOf({ run, model }) {
  const own = run.subgroups.filter(row => row.model === model.key);
  const columns = unique(own.map(row => row.column)).map(label => ({ label, name: label }));
  const column = chosenAmong(columns, byId("subgroup-column").value), divided = own.filter(row => row.column === column.label);
  const metricOf = row => (row.explainer ? run.metrics : run.task_scores).find(metric => metric.key === row.metric);
  const metrics = unique(divided.map(metricOf)).filter(Boolean), metric = chosenAmong(metrics, byId("subgroup-metric").value);
  return { columns, column, metrics, metric, rows: divided.filter(row => metric && metricOf(row) === metric) };
}

function showSubgroups(chosen) {
  const { columns, column, metrics, metric } = divisionOf(chosen);
  offer(byId("subgroup-column"), columns, column);
  offer(byId("subgroup-metric"), metrics, metric);
  byId("subgroup-plots").replaceChildren(...views.flatMap(view => {
    const { column, metric, rows } = divisionOf(view);
    const plot = label => {
      const explainer = explainerOf(view.run, label);
      const own = rows.filter(row => row.explainer === label).map(row => ({ ...row, name: `${row.level} (n=${row.images})`, colour: explainer?.colour }));
      return card([`${explainer?.name ?? metric.name} `, element("small", {}, view.model.key)], intervalPlot(own, metricScale(rows, metric), metric));
    };
    return rows.length ? [modelPart(view, [
      element("p", { class: "caption" }, `${metric.name} by ${column.name}; ${metric.better} is better. ${metric.meaning}`),
      element("div", { class: "cards" }, unique(rows.map(row => row.explainer)).map(plot)),
    ])] : [];
  }));
}

// A part of another data set or model is `elsewhere`: not on screen, but on paper. So is a section of such parts.
function showOnly({ r, m }) {
  for (const part of document.querySelectorAll("[data-run], [data-of]")) {
    const run = part.closest("[data-run]").dataset.run, models = part.dataset.of?.split(" ") ?? [`${m}`];
    part.classList.toggle("elsewhere", run !== `${r}` || !models.includes(`${m}`));
  }
  for (const section of document.querySelectorAll("#patches, #gallery, #intervals, #evidence, #curves, #agreement, #subgroups")) {
    section.hidden = !section.querySelector("[data-run]");
    section.classList.toggle("elsewhere", !section.querySelector("[data-run]:not(.elsewhere)"));
  }
  const links = [...document.querySelectorAll("section:not(.elsewhere)")]
    .map(section => element("a", { href: `#${section.id}` }, section.ariaLabel ?? section.querySelector("h2").textContent));
  document.querySelector(".links").replaceChildren(...links);
}

function show() {
  const own = views.filter(view => view.r === +byId("run").value), chosen = own[byId("model").value] ?? own[0];
  if (!chosen) return;
  const options = own.map(view => ({ label: view.m, name: view.model.name }));
  offer(byId("model"), options, options[chosen.m]);
  byId("abridged").hidden = !chosen.run.abridged;
  filterRows();
  showGallery(views, chosen, imagesShown);
  styleTiles();
  showSubgroups(chosen);
  showOnly(chosen);
  remember();
}

// The browser would put a menu's choice back on Back without showing it, so the page keeps the choices itself.
function remember() {
  history.replaceState(Object.fromEntries(controls.map(own => [own.id, own.type === "checkbox" ? own.checked : own.value])), "");
}

function restore(choices) {
  for (const control of controls.filter(own => own.id in choices)) {
    const value = choices[control.id];
    if (control.options && control.id !== "run" && control.id !== "gallery-order") control.replaceChildren(element("option", { value }));
    control[control.type === "checkbox" ? "checked" : "value"] = value;
  }
  if (byId("run").selectedIndex < 0) byId("run").selectedIndex = 0;  // The file was written anew.
  show();
}

views.forEach(showVerdict);
byId("interval-plots").append(...views.flatMap(view => {
  const cards = intervalsOf(view);
  return cards.length ? [modelPart(view, element("div", { class: "cards" }, cards))] : [];
}));
for (const part of document.querySelectorAll("[data-charts]")) part.append(...runs.flatMap((run, r) => charts(run, r, part.dataset.charts)));
for (const part of document.querySelectorAll("[data-colour-bar]")) part.append(colourBar(runs[0].bar));
document.body.classList.toggle("no-masks", !galleries.some(own => own?.tiles.some(([, tile]) => tile.outline)));

for (const control of controls) control.addEventListener("change", control.id === "filter" ? remember : show);
byId("filter").addEventListener("input", filterRows);
byId("strength").addEventListener("input", styleTiles);
for (const heading of document.querySelectorAll(".ranking th")) heading.addEventListener("click", () => sortBy(heading));
byId("more").addEventListener("click", () => {
  imagesShown += 2 * PAGE_OF_IMAGES;
  show();
});
addEventListener("hashchange", remember);
addEventListener("beforeprint", () => document.querySelectorAll("details.printed").forEach(details => { details.open = true; }));
restore(history.state ?? {});
