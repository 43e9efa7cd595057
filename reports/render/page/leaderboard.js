// Sorting and filtering of the table of every explainer.

function sortBy(heading) {
  const table = heading.closest("table"), column = heading.cellIndex;
  const direction = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", direction === 1 ? "ascending" : "descending");
  const compare = (a, b) => {
    if (a.dataset.merit === undefined) return direction * a.textContent.localeCompare(b.textContent);
    // A cell without a value that could win stays last either way.
    if (!a.dataset.merit || !b.dataset.merit) return !a.dataset.merit - !b.dataset.merit;
    return direction * (b.dataset.merit - a.dataset.merit);
  };
  const body = table.tBodies[0];
  body.append(...[...body.rows].sort((a, b) => compare(a.cells[column], b.cells[column])));
}

// "Grad-CAM", "grad cam" and "gradcam" are the same.
const simplified = text => text.toLowerCase().replaceAll("×", "x").replace(/[\s_.,-]/g, "");

// A word is sought in what a row shows, and in its explainer's label and tag.
function filterRows() {
  const words = byId("filter").value.split(/\s+/).map(simplified), everyModel = byId("every-model").checked;
  byId("leaderboard").classList.toggle("one-model", !everyModel);
  byId("ranked-model").textContent = everyModel ? "all models" : `model ${byId("model").selectedOptions[0].textContent}`;
  for (const row of document.querySelectorAll(".ranking tbody tr")) {
    const { label, tag, model } = row.dataset;
    const texts = [row.cells[0].textContent, label, everyModel ? row.cells[1].textContent : ""].map(simplified);
    const matches = word => word === simplified(tag) || texts.some(text => text.includes(word));
    row.hidden = !(everyModel || model === byId("model").value) || !words.every(matches);
  }
}
