// Images down and explainers across, ordered by a metric.

const PAGE_OF_IMAGES = 5;

function showGallery(run, model, count) {
  const cases = (run.gallery?.cases ?? []).filter(item => item.model === model);
  byId("gallery").hidden = !cases.length;
  if (!cases.length) return;
  const present = new Set(cases.flatMap(item => item.maps.map(([label]) => label)));
  const explainers = run.explainers.filter(e => present.has(e.label) && (!e.control || byId("gallery-controls").checked)).map(e => e.label);
  const metrics = run.metrics.filter(metric => metric.per === "image");
  offer(byId("gallery-metric"), metrics.map(metric => metric.label), metrics.map(metric => `${metric.label} ${metric.arrow}`));
  offer(byId("gallery-explainer"), explainers);
  const metric = metrics[byId("gallery-metric").selectedIndex], pictures = new Map(run.gallery.pictures);
  for (const id of ["gallery-metric", "gallery-explainer", "gallery-order"]) byId(id).parentNode.hidden = !metric;
  const scoresOf = item => new Map(new Map(item.scores).get(metric?.label));
  const merit = item => {
    const value = scoresOf(item).get(byId("gallery-explainer").value) ?? null;
    return value === null ? -Number.MAX_VALUE : value * metric.sign * byId("gallery-order").value;
  };
  const rows = cases.sort((a, b) => merit(b) - merit(a)).slice(0, count)
    .map(item => galleryRow(item, pictures.get(item.image), explainers, metric && scoresOf(item)));
  byId("gallery-grid").replaceChildren(grid(explainers.length > 6 ? "tiles many" : "tiles", ["image", ...explainers], rows));
  byId("more").hidden = count >= cases.length;
  byId("outline").parentNode.hidden = ![...pictures.values()].some(picture => picture.outline);
  byId("gallery-count").textContent = (metric ? "Below each is its score." : "") + (cases.length < run.gallery.cohort
    ? ` The page holds ${cases.length} of the ${run.gallery.cohort} images${metric ? ": each metric's best and worst over all explainers" : ""}.` : "");
}

function galleryRow(item, { photo, outline }, explainers, scores) {
  const maps = new Map(item.maps);
  const cell = (picture, ...remarks) => element("td", {}, picture, remarks.map(text => element("small", { title: text }, text)));
  const overlay = label => tile(`${label} map of ${item.image}`, [photo, "under"], [maps.get(label), "map"], [outline, "outline"]);
  return [
    cell(tile(item.image, [photo], [outline, "outline"]), `${item.target} · ${item.image}`),
    ...explainers.map(label => (maps.has(label) ? cell(overlay(label), ...(scores ? [number(scores.get(label))] : [])) : cell(null, "no map"))),
  ];
}

function styleGallery() {
  byId("gallery").style.setProperty("--strength", byId("strength").value / 100);
  byId("gallery").classList.toggle("no-outline", !byId("outline").checked);
}
