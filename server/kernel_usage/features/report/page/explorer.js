// Rows are drawn a page at a time, and users' text is only ever set through textContent.
const PAGE = 200;
const TROUBLES = ["vgpr_spill", "sgpr_spill", "scratch_size", "dynamic_stack", "spill_stores"];
const data = JSON.parse(document.getElementById("data").textContent);
const columns = { label: "Kernel", ...data.columns };
if ("limiters" in data.kernels[0]) columns.limiters = "Limit";
if (data.kernels.some((kernel) => kernel.copies)) {
  columns.copies = "Units";
  for (const kernel of data.kernels) kernel.copies ??= 1;
}
const table = document.getElementById("kernels");
const filter = document.getElementById("filter");
const more = document.getElementById("more");
const isNumber = (key) => key in data.columns || key === "copies";
let listed = data.kernels;
let drawn = 0;

function text(value) {
  if (value === null) return "?";
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (Array.isArray(value)) return value.join(", ") || "-";
  if (typeof value !== "object") return String(value);
  return Object.entries(value).map(([name, part]) => `${name} ${text(part)}`).join(", ");
}

function onActivate(element, action) {
  element.tabIndex = 0;
  element.onclick = action;
  element.onkeydown = (event) => event.key === "Enter" && action();
}

function toggleDetail(row, kernel) {
  if (row.nextSibling?.className === "detail") return row.nextSibling.remove();
  const { code, ...fields } = kernel;
  const facts = { ...fields, instructions: code?.mix, spills_in_loops: code?.spills_in_loops };
  const detail = table.tBodies[0].insertRow(row.sectionRowIndex + 1);
  detail.className = "detail";
  const cell = detail.insertCell();
  cell.colSpan = row.cells.length;
  cell.appendChild(document.createElement("pre")).textContent = Object.entries(facts)
    .filter(([key, value]) => !(key in columns) && value != null && text(value))
    .map(([key, value]) => `${key}: ${text(value)}`)
    .join("\n");
}

function drawPage() {
  for (const kernel of listed.slice(drawn, drawn + PAGE)) {
    const row = table.tBodies[0].insertRow();
    row.className = "kernel";
    onActivate(row, () => toggleDetail(row, kernel));
    for (const key in columns) {
      const cell = row.insertCell();
      cell.textContent = text(kernel[key]);
      cell.classList.toggle("number", isNumber(key));
      cell.classList.toggle("bad", TROUBLES.includes(key) && Boolean(kernel[key]));
    }
  }
  drawn = Math.min(listed.length, drawn + PAGE);
  more.hidden = drawn === listed.length;
  document.getElementById("shown").textContent = `${drawn} of ${listed.length} shown`;
}

function redraw() {
  const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
  listed = data.kernels.filter((kernel) =>
    words.every((word) => searchText(kernel).includes(word)));
  table.tBodies[0].replaceChildren();
  drawn = 0;
  drawPage();
}

const searchTexts = new WeakMap();
function searchText(kernel) {
  if (!searchTexts.has(kernel)) {
    const texts = [kernel.label, kernel.unit, ...(kernel.copy_units ?? []), kernel.name];
    searchTexts.set(kernel, texts.join(" ").toLowerCase());
  }
  return searchTexts.get(kernel);
}

function sortBy(key, heading) {
  const before = heading.ariaSort ?? (isNumber(key) ? "ascending" : "descending");
  for (const other of heading.parentNode.cells) other.ariaSort = null;
  heading.ariaSort = before === "ascending" ? "descending" : "ascending";
  const sign = heading.ariaSort === "ascending" ? 1 : -1;
  data.kernels.sort(({ [key]: a }, { [key]: b }) =>
    (a === null) - (b === null) || sign * ((a > b) - (a < b)));
  redraw();
}

const headings = table.tHead.insertRow();
for (const [key, title] of Object.entries(columns)) {
  const heading = headings.appendChild(document.createElement("th"));
  heading.textContent = title;
  heading.classList.toggle("number", isNumber(key));
  onActivate(heading, () => sortBy(key, heading));
}
filter.oninput = redraw;
more.onclick = drawPage;
redraw();
