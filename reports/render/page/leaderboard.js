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

function filterRows() {
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  const everyModel = byId("every-model").checked, model = byId("model").value;
  byId("leaderboard").classList.toggle("one-model", !everyModel);
  for (const row of document.querySelectorAll(".ranking tbody tr")) {
    const text = `${row.cells[0].textContent} ${row.cells[1].textContent}`.toLowerCase();
    row.hidden = !(everyModel || row.dataset.model === model) || !words.every(word => text.includes(word));
  }
}
