// Interval plots, curves, heat maps and mosaics.

const DASHES = ["none", "6 3", "1.5 3", "8 3 1.5 3"];

// `place` maps values to the range from 0 to 1.
function scaleOf(values, logarithmic = false) {
  const known = values.filter(value => value !== null && (!logarithmic || value > 0));
  const low = known.reduce((a, b) => Math.min(a, b), Infinity), high = known.reduce((a, b) => Math.max(a, b), -Infinity);
  const warp = logarithmic ? Math.log : value => value;
  const place = value => (high > low ? (warp(Math.max(value, low)) - warp(low)) / (warp(high) - warp(low)) : 0.5);
  return { low, high, place };
}

function ticksOf({ low, high }, whole = false) {
  if (!(high > low)) return [low];
  const rough = Math.max((high - low) / 5, whole ? 1 : 0), power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find(factor => factor * power >= rough), first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step + 1e-9) - first + 1 }, (_, i) => +((first + i) * step).toPrecision(6));
}

function metricScale(rows, metric) {
  const values = rows.flatMap(row => [row.value, row.low, row.high]);
  return scaleOf([...values, metric.chance], metric.wide && values.some(value => value > 0));
}

// Each row has a name, a value and perhaps an interval, a meaning, a remark, and a colour or a style.
// Values up to a metric's `margin` lie in a grey zone.
function intervalPlot(rows, scale, { chance, wide, margin, decimals }) {
  const at = value => `${100 * scale.place(value)}%`;
  const written = value => (decimals && value !== null ? value.toFixed(decimals).replace(/^-(?=[0.]+$)/, "") : number(value));
  const track = row => element(
    "div", { class: "track", style: row.colour ? `color:${row.colour}` : "", title: `${written(row.low)} to ${written(row.high)}` },
    margin && element("i", { class: "zone", style: `width:${at(margin)}` }),
    chance !== null && element("i", { class: "chance", style: `left:${at(chance)}` }),
    row.low !== null && element("i", { class: "bar", style: `left:${at(row.low)};right:calc(100% - ${at(row.high)})` }),
    row.value !== null && element("i", { class: "dot", style: `left:${at(row.value)}` }),
  );
  const line = row => element(
    "div", { class: `row ${row.style ?? ""}` },
    element("span", { class: "name" }, term(row.name, row.meaning)), track(row),
    element("span", { class: "value" }, written(row.value)), row.remark && element("span", { class: "remark" }, row.remark),
  );
  const marks = decimals
    ? ticksOf(scale).map(tick => element("span", { class: "tick", style: `left:${at(tick)}` }, `${tick}`))
    : [number(scale.low), wide ? "log scale" : "", number(scale.high)].map(text => element("span", {}, text));
  return element("div", { class: "dots" }, rows.map(line), element("div", { class: "axis" }, marks));
}

function curvePlot(panel) {
  const [width, height, left, bottom, margin] = [380, 250, 56, 38, 10];
  const xs = scaleOf(panel.x), ys = scaleOf([...panel.series.flatMap(s => [...s.low, ...s.high]), panel.chance]);
  const x = value => left + (width - left - margin) * xs.place(value);
  const y = value => height - bottom - (height - bottom - margin) * ys.place(value);
  const points = values => values.flatMap((value, i) => (value === null ? [] : [`${x(panel.x[i])},${y(value)}`]));
  const stroke = ({ pen }) => ({ fill: "none", stroke: pen[0], "stroke-width": 2, "stroke-dasharray": DASHES[pen[1] % DASHES.length] });
  const rule = (value, style = "") => shape("line", { x1: left, x2: width - margin, y1: y(value), y2: y(value), class: style });
  const text = (words, across, down, more = {}) => shape("text", { x: across, y: down, "text-anchor": "middle", ...more }, words);
  const plot = shape(
    "svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": panel.title },
    ticksOf(ys).flatMap(tick => [rule(tick), text(tick, left - 6, y(tick) + 4, { "text-anchor": "end" })]),
    ticksOf(xs, panel.x.every(Number.isInteger)).map(tick => text(tick, x(tick), height - bottom + 16)),
    text(panel.x_label, (left + width) / 2, height - 4),
    text(panel.y_label, (bottom - height) / 2, 11, { transform: "rotate(-90)" }),
    panel.chance !== null && rule(panel.chance, "level"),
    shape("g", { class: "lines" }, panel.series.flatMap(s => [
      shape("polygon", { points: [...points(s.low), ...points(s.high).reverse()].join(" "), fill: s.pen[0], opacity: 0.18 }),
      shape("polyline", { points: points(s.values).join(" "), ...stroke(s) }, shape("title", {}, s.name)),
    ])),
  );
  const key = s => element("span", {}, shape("svg", { class: "lines" }, shape("path", { d: "M0 4h22", ...stroke(s) })), s.name);
  return [plot, element("div", { class: "legend" }, panel.series.map(key))];
}

function heatMap(panel, ramp) {
  const cell = (value, isDiagonal) => {
    if (value === null || isDiagonal) return element("td");
    const place = (Math.max(-1, Math.min(1, value)) + 1) / 2 * (ramp.length - 1), below = Math.min(Math.floor(place), ramp.length - 2);
    const colour = ramp[below].map((channel, i) => channel + (ramp[below + 1][i] - channel) * (place - below));
    return element("td", { style: `background:rgb(${colour});color:${Math.abs(value) > 0.75 ? "#fff" : "#000"}` }, value.toFixed(2).replace("-0.00", "0.00"));
  };
  const rows = panel.values.map((values, i) => [element("th", { class: "name" }, panel.labels[i]), ...values.map((v, j) => cell(v, i === j))]);
  return element("div", { class: "scroll" }, grid("heat", ["", ...panel.labels], rows));
}

function mosaic(panel) {
  const picture = (photo, row, column) => photo && figure({ photo }, tile(`${row} ${column}`, { photo }), column);
  const rows = panel.rows.flatMap((row, i) => [
    element("span", { class: "name" }, row),
    element("div", { class: "tiles" }, panel.tiles[i].map((photo, j) => picture(photo, row, panel.columns[j]))),
  ]);
  return element("div", {}, element("div", { class: "mosaic" }, rows), panel.bar && colourBar(panel.bar));
}

const colourBar = ({ colours, labels }) => element(
  "div", { class: "colour-bar", style: `--colours:${colours.map(colour => `rgb(${colour})`)}` }, labels.map(text => element("span", {}, text)),
);

// One kind of a run's charts. A panel is on screen for its own model, and for those that its experiment left out.
function charts(run, r, kind) {
  const items = run.charts[kind], keys = run.models.map(model => model.key);
  const experiment = ({ name, panels: [{ model }] }) => (name.endsWith(`-${model}`) ? name.slice(0, -model.length) : name);
  return items.map(item => {
    const taking = items.filter(other => experiment(other) === experiment(item)).flatMap(other => other.panels.map(panel => panel.model));
    const shownFor = panels => keys.flatMap((key, m) => (!taking.includes(key) || panels.some(panel => panel.model === key) ? [m] : [])).join(" ");
    const cards = item.panels.map(panel => {
      const drawn = panel.series ? curvePlot(panel) : panel.tiles ? mosaic(panel) : heatMap(panel, run.ramp);
      return filled(card(run.prefix + (panel.model === null ? "" : "Model ") + panel.title, drawn), { "data-of": shownFor([panel]) }, []);
    });
    return element(
      "div", { "data-run": r, "data-of": shownFor(item.panels) },
      element("p", { class: "caption" }, item.caption),
      element("div", { class: item.panels[0].series ? "cards plots" : "wide-cards" }, cards),
    );
  });
}
