// One picture enlarged, or a volume in three planes, each with a slider.

const ZOOM = 5;

// `pictures` are tiles. `slices` has a volume's `photo`, and perhaps its `map` and `mask`.
async function enlarge(title, lines, pictures, slices, planes) {
  const shown = slices ? await slicers(slices, planes) : pictures;
  byId("viewer-title").textContent = title;
  byId("viewer-content").replaceChildren(element("div", { class: "enlarged" }, shown), ...lines.map(line => element("p", {}, line)));
  byId("viewer").showModal();
}

async function pixelsOf({ src }) {
  const image = element("img", { src });
  await image.decode();
  const context = new OffscreenCanvas(image.naturalWidth, image.naturalHeight).getContext("2d");
  context.drawImage(image, 0, 0);
  return new Uint32Array(context.getImageData(0, 0, image.naturalWidth, image.naturalHeight).data.buffer);
}

async function slicers(slices, planes) {
  const [photo, map, mask] = await Promise.all([slices.photo, slices.map, slices.mask].map(own => own && pixelsOf(own)));
  const { shape, point } = slices, strides = [shape[1] * shape[2], shape[2], 1];
  return planes.map((plane, axis) => {
    const [down, across] = [0, 1, 2].filter(other => other !== axis), [height, width] = [shape[down], shape[across]];
    const slider = element("input", { type: "range", min: 0, max: shape[axis] - 1, value: point[axis], "aria-label": `${plane} slice` });
    const frame = element("div", { class: "tile" }), caption = element("figcaption");
    const draw = () => {
      const cut = volume => (y, x) => volume[slider.value * strides[axis] + y * strides[down] + x * strides[across]];
      const inside = (y, x) => y >= 0 && x >= 0 && y < height && x < width && cut(mask)(Math.floor(y), Math.floor(x)) & 1;
      const edge = (y, x) => (inside(y / ZOOM, x / ZOOM) && [[0, 1], [0, -1], [1, 0], [-1, 0]]
        .some(([dy, dx]) => !inside((y + dy) / ZOOM, (x + dx) / ZOOM)) ? slices.outline : 0);
      frame.replaceChildren(...[
        painted(height, width, cut(photo), "photo"),
        map && painted(height, width, cut(map), "map"),
        mask && painted(ZOOM * height, ZOOM * width, edge, "outline"),
      ].filter(Boolean));
      caption.textContent = `${plane}, ${+slider.value + 1} of ${shape[axis]}`;
    };
    slider.addEventListener("input", draw);
    draw();
    return element("figure", { style: `--aspect:${width / height}` }, frame, slider, caption);
  });
}

// `colourAt` gives a pixel's four bytes as one number.
function painted(height, width, colourAt, style) {
  const canvas = element("canvas", { width, height, class: style });
  const pixels = Uint32Array.from({ length: height * width }, (_, i) => colourAt(Math.floor(i / width), i % width));
  canvas.getContext("2d").putImageData(new ImageData(new Uint8ClampedArray(pixels.buffer), width), 0, 0);
  return canvas;
}

byId("viewer").addEventListener("click", event => {
  const box = byId("viewer").getBoundingClientRect(), { clientX: x, clientY: y } = event;
  if (event.target === byId("viewer") && (x < box.left || x > box.right || y < box.top || y > box.bottom)) byId("viewer").close();
});
