// Shows the chosen data set and model.

const galleries = JSON.parse(byId("galleries").textContent);
const runs = JSON.parse(byId("data").textContent).map((run, i) => (
  { ...run, summary: rowsOf(run.summary), subgroups: rowsOf(run.subgroups), gallery: galleries[i] }
));
const ACCURACY = { label: "accuracy on the test split", arrow: "↑", chance: null, wide: false };
let imagesShown = PAGE_OF_IMAGES;

const colourOf = (run, label) => run.explainers.find(explainer => explainer.label === label)?.colour ?? "var(--accent)";

function showIntervals(run, model) {
  const plots = run.metrics.flatMap(metric => {
    const rows = run.summary.filter(row => row.model === model && row.metric === metric.label)
      .sort((a, b) => metric.sign * (b.value - a.value))
      .map(row => ({ ...row, name: row.explainer + (row.missing ? ` (n=${row.images})` : ""), colour: colourOf(run, row.explainer) }));
    const title = [`${metric.label} ${metric.arrow} `, element("small", {}, metric.family)];
    return rows.length ? [card(title, intervalPlot(rows, metricScale(rows, metric), metric))] : [];
  });
  byId("interval-plots").replaceChildren(...plots);
  byId("intervals").hidden = !plots.length;
}

function showSubgroups(run, model) {
  const own = run.subgroups.filter(row => row.model === model);
  byId("subgroups").hidden = !own.length;
  offer(byId("subgroup-column"), unique(own.map(row => row.column)));
  const divided = own.filter(row => row.column === byId("subgroup-column").value);
  const metricOf = row => (row.explainer ? run.metrics.find(metric => metric.label === row.metric) : ACCURACY);
  const metrics = unique(divided.map(metricOf));
  offer(byId("subgroup-metric"), metrics.map(metric => metric.label), metrics.map(metric => `${metric.label} ${metric.arrow}`));
  const metric = metrics[byId("subgroup-metric").selectedIndex];
  const rows = divided.filter(row => metricOf(row) === metric)
    .map(row => ({ ...row, name: `${row.level} (n=${row.images})`, colour: colourOf(run, row.explainer) }));
  const plot = label => card(label || model, intervalPlot(rows.filter(row => row.explainer === label), metricScale(rows, metric), metric));
  byId("subgroup-plots").replaceChildren(...unique(rows.map(row => row.explainer)).map(plot));
}

function showLinks() {
  const hasContent = section => section.querySelector(":scope > [data-run]:not([hidden]), .card");
  for (const id of ["evidence", "curves", "agreement"]) byId(id).hidden = !hasContent(byId(id));
  const links = [...document.querySelectorAll("section:not([hidden])")]
    .map(section => element("a", { href: `#${section.id}` }, section.querySelector("h2").textContent));
  document.querySelector(".links").replaceChildren(...links);
}

function show() {
  const run = runs[byId("run").value];
  offer(byId("model"), run.models.map((_, i) => i), run.models.map(model => model.title));
  const model = run.models[byId("model").value]?.key;
  for (const part of document.querySelectorAll("[data-run]")) part.hidden = part.dataset.run !== byId("run").value;
  for (const part of document.querySelectorAll("[data-charts]")) {
    part.replaceChildren(...charts(run.charts[part.dataset.charts], model, run.ramp));
  }
  byId("abridged").hidden = !run.abridged;
  filterRows();
  showIntervals(run, model);
  showGallery(run, model, imagesShown);
  styleGallery();
  showSubgroups(run, model);
  showLinks();
}

for (const control of document.querySelectorAll("select, #gallery-controls")) control.addEventListener("change", show);
for (const id of ["filter", "every-model"]) byId(id).addEventListener("input", filterRows);
for (const id of ["strength", "outline"]) byId(id).addEventListener("input", styleGallery);
for (const heading of document.querySelectorAll(".ranking th")) heading.addEventListener("click", () => sortBy(heading));
byId("more").addEventListener("click", () => {
  imagesShown += 2 * PAGE_OF_IMAGES;
  show();
});
show();
