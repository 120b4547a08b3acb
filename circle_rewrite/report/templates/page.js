const table = document.getElementById("models");
const headers = [...table.tHead.rows[0].cells];

function compare(a, b) {
  if ("key" in a.dataset) return a.dataset.key - b.dataset.key;
  return a.textContent.localeCompare(b.textContent, undefined, { numeric: true });
}

headers.forEach((header, column) => header.addEventListener("click", () => {
  const direction = header.ariaSort === "ascending" ? -1 : 1;
  headers.forEach((other) => other.removeAttribute("aria-sort"));
  header.ariaSort = direction > 0 ? "ascending" : "descending";
  const rows = [...table.tBodies[0].rows];
  rows.sort((a, b) => direction * compare(a.cells[column], b.cells[column]));
  table.tBodies[0].append(...rows);
}));

function openLinkedModel() {
  const section = document.getElementById(location.hash.slice(1));
  if (section) section.open = true;
}
addEventListener("hashchange", openLinkedModel);
openLinkedModel();
