// Each image with its truth, its prediction and every explainer's map, ordered by a metric.

const PAGE_OF_IMAGES = 5;
const WIDE = 1.5;

// One model's part of a run's gallery. `tile` and `slices` look pictures up, of the image or of one map.
function imagesOf(gallery, model) {
  const own = gallery?.models.find(item => item.model === model);
  if (!own) return { cases: [], examples: [], orders: [], mapped: [] };
  const lookUp = pairs => {
    const byKey = new Map(pairs.map(([key, value]) => [JSON.stringify(key), value]));
    return (image, label) => byKey.get(JSON.stringify(label === undefined ? [image] : [model, image, label]));
  };
  return {
    ...own,
    planes: gallery.planes,
    cases: gallery.cases.filter(([key]) => key[0] === model).map(([, item]) => item),
    mapped: unique(gallery.tiles.filter(([key, tile]) => key[0] === model && tile.map).map(([key]) => key[2])),
    tile: lookUp(gallery.tiles),
    slices: lookUp(gallery.slices),
  };
}

// The image, or with an explainer its map, as a button that enlarges it.
function zoomable({ run, model, images }, item, explainer, caption, score) {
  const plain = images.tile(item.image), own = explainer ? { ...plain, ...images.tile(item.image, explainer.label) } : plain;
  const name = `${explainer ? `${explainer.name} map` : "Image"} of ${item.image}`;
  const button = element("button", { "aria-label": `Enlarge: ${name}` }, tile(name, own));
  button.addEventListener("click", () => {
    const whole = images.slices(item.image, explainer?.label), isVolume = images.planes.length > 0;
    const pictures = [!isVolume && explainer && figure(plain, tile(item.image, plain)), figure(own, tile(name, own))];
    const lines = [
      factsOf(item),
      explainer?.meaning && `${explainer.name}: ${explainer.meaning}`,
      score,
      isVolume && !whole && "The other slices did not fit on this page.",
    ];
    const slices = whole && { ...images.slices(item.image), ...whole, outline: run.outline };
    enlarge(`${name}. ${model.heading}`, lines.filter(Boolean), pictures, slices, images.planes);
  });
  return figure(own, button, ...caption);
}

const factsOf = item => element("span", { class: item.wrong ? "facts wrong" : "facts" }, item.lines.map(line => element("span", {}, line)));

function showExamples(view, place) {
  const explainer = view.run.explainers.find(own => own.label === view.model.explainer), { images } = view;
  const items = images.examples.map(image => images.cases.find(item => item.image === image))
    .filter(item => item && images.tile(item.image, explainer?.label)?.map).slice(0, images.planes?.length ? 2 : 3);
  place.querySelector(".tiles").replaceChildren(...items.map(item => element(
    "div", {}, !images.planes.length && zoomable(view, item, null, []), zoomable(view, item, explainer, [factsOf(item)]),
  )));
  place.classList.toggle("of-volumes", images.planes?.length > 0);
  place.classList.toggle("of-wide-images", items.some(item => !images.planes.length && images.tile(item.image).photo.aspect > WIDE));
  place.hidden = !items.length;
}

// What one model's gallery can be ranked by, and what it is ranked by: the menus' choice, where it has that.
function rankingOf({ run, model, images }) {
  const scored = images.orders.filter(order => order.images);
  const explainers = run.explainers.filter(e => images.mapped.includes(e.label) && (!e.control || byId("gallery-controls").checked));
  const metrics = run.metrics.filter(metric => scored.some(order => order.metric === metric.label && explainers.some(e => e.label === order.explainer)));
  const metric = chosenAmong(metrics, byId("gallery-metric").value);
  const rankers = explainers.filter(e => scored.some(order => order.metric === metric?.label && order.explainer === e.label));
  return { explainers, metrics, metric, rankers, ranker: chosenAmong(rankers, byId("gallery-explainer").value, model.explainer) };
}

function showGallery(views, chosen, count) {
  const { metrics, metric, rankers, ranker } = rankingOf(chosen);
  offer(byId("gallery-metric"), metrics, metric);
  offer(byId("gallery-explainer"), rankers, ranker);
  for (const id of ["gallery-metric", "gallery-explainer", "gallery-order"]) byId(id).parentNode.hidden = !metric;
  const parts = views.filter(view => view.images.mapped.length)
    .map(view => modelPart(view, galleryOf(view, view === chosen ? count : PAGE_OF_IMAGES)));
  byId("gallery-grid").replaceChildren(...parts);
  byId("more").hidden = count >= chosen.images.cases.length;
  const planes = chosen.images.planes ?? [];
  byId("planes").textContent = planes.length
    ? `A volume is cut through its map's peak: ${planes.join(", ")}${planes[0] === "axial" ? ", with the body's right on the left" : ""}. Enlarged, each plane has a slider.` : "";
}

function galleryOf(view, count) {
  const { images, model } = view, { explainers, metric, ranker } = rankingOf(view), direction = +byId("gallery-order").value;
  const position = explainer => images.orders.findIndex(order => order.metric === metric?.label && order.explainer === explainer?.label);
  const placeOf = item => item.places[position(ranker)] ?? null;
  const turn = item => (placeOf(item) === null ? Number.MAX_SAFE_INTEGER : direction * placeOf(item));
  const row = item => {
    const held = explainers.filter(e => images.tile(item.image, e.label));
    const map = explainer => {
      const score = metric && number(item.scores[position(explainer)]), caption = [explainer.name, metric && element("b", {}, score)];
      return images.tile(item.image, explainer.label).map
        ? zoomable(view, item, explainer, caption, metric && `${metric.name}: ${score}`)
        : figure(images.tile(item.image), element("div", { class: "tile absent" }, "no map"), ...caption);
    };
    const place = placeOf(item) !== null && element("small", {}, `${model.key}: place ${placeOf(item)} of ${images.orders[position(ranker)].images}`);
    return element(
      "div", { class: "case" },
      element("p", {}, element("b", {}, item.image), factsOf(item), place),
      element("div", { class: "tiles" }, zoomable(view, item, null, ["Image"]), held.map(map)),
      held.length < explainers.length && element("small", {}, "Its other maps did not fit on this page."),
    );
  };
  const ranking = metric && `${direction > 0 ? "Best" : "Worst"} first for ${ranker.name}. Below each map is its score on ${metric.name} (${metric.better} is better). ${metric.meaning}`;
  const some = images.cases.length < images.cohort
    && `The page holds ${images.cases.length} of the ${images.cohort} images${metric ? ", chosen from each explainer's worst and best" : ""}.`;
  return [
    element("p", { class: "caption" }, [...view.run.about_images, ranking, some].filter(Boolean).join(" ")),
    ...[...images.cases].sort((a, b) => turn(a) - turn(b)).slice(0, count).map(row),
  ];
}

function styleTiles() {
  document.body.style.setProperty("--strength", byId("strength").value / 100);
  document.body.classList.toggle("no-outline", !byId("outline").checked);
}
