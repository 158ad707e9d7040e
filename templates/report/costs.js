// Cost, for the width and the numbers of rows that the reader gives.

const MOST_ROWS = 1e12;
const NONE = "–";
const rowInputs = [];

function scaled(value, unit) {
  const prefixes = ["", "k", "M", "G", "T", "P", "E", "Z", "Y"];
  const rounded = Number(value.toPrecision(3));
  const power = Math.max(0, Math.min(prefixes.length - 1, Math.floor(Math.log10(rounded) / 3)));
  return `${whole(rounded / 1000 ** power)} ${prefixes[power]}${unit}`;
}

function drawRowInputs() {
  const rows = types.map((type) => {
    const attributes = { type: "number", min: 0, max: MOST_ROWS, step: 1, required: "", value: type.rows };
    const input = html("input", { ...attributes, "aria-label": `Rows of ${type.name}`, "aria-describedby": "cost-problem" });
    input.oninput = drawCosts;
    rowInputs.push(input);
    return html("tr", {}, html("th", {}, type.declaration), html("td", {}, input));
  });
  const title = data.rowsAreReal ? "Rows in the run's data" : "Rows (examples: type your own)";
  $("rows").replaceChildren(html("thead", {}, html("tr", {}, html("th", {}, "Type"), html("th", {}, title))), ...rows);
}

// A term is a number of rows: its factor, times the least of some products of types' rows.
const rowsIn = (terms) =>
  sum(
    terms.map(([factor, ...limits]) => {
      const products = limits.map((limit) => limit.reduce((rows, n) => rows * rowInputs[n].valueAsNumber, 1));
      return factor * Math.min(...products);
    }),
  );

function drawCosts() {
  const width = $("width").valueAsNumber;
  const hasWidth = $("width").validity.valid;
  const wrong = rowInputs.findIndex((input) => !input.validity.valid);
  const rows = data.costs.map(({ name, matrices, biases, multiplied, held }) => {
    const weights = matrices * width ** 2 + biases * width;
    const figures = [hasWidth ? whole(weights) : NONE, NONE, NONE];
    if (hasWidth && wrong < 0) {
      figures[1] = scaled(2 * width ** 2 * rowsIn(multiplied), "FLOP");
      figures[2] = scaled(4 * (weights + width * rowsIn(held)), "B");
    }
    return html("tr", {}, html("th", {}, html("code", {}, name)), ...figures.map((text) => html("td", {}, text)));
  });
  const head = ["Module", "Weights", "Work", "Memory"].map((text) => html("th", {}, text));
  $("costs").replaceChildren(html("thead", {}, html("tr", {}, ...head)), ...rows);
  for (const cell of document.querySelectorAll("[data-matrices]")) {
    cell.textContent = hasWidth ? whole(cell.dataset.matrices * width ** 2) : NONE;
  }

  const problems = hasWidth ? [] : [`The width must be a whole number from 1 to ${whole(Number($("width").max))}.`];
  if (wrong >= 0) problems.push(`The rows of ${types[wrong].name} must be a whole number from 0 to ${whole(MOST_ROWS)}.`);
  $("cost-problem").textContent = problems.join(" ");
  $("cost-problem").className = problems.length ? "warning" : "";
}
