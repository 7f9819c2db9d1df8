// Updates each threshold slider's metrics from the operating points embedded in the page.
const formatCount = (count) => count.toLocaleString("en-US", { maximumFractionDigits: 1 });
const formatPercent = (count, total) => (total ? `${((100 * count) / total).toFixed(1)}%` : "n/a");

for (const section of document.querySelectorAll("[data-sweep]")) {
  const { points, initialIndex, positives, negatives, rowCount } = JSON.parse(section.dataset.sweep);
  const slider = section.querySelector("input[type=range]");
  // The cost of a false negative, in units of the cost of a false positive.
  const costInput = section.querySelector("input[type=number]");
  const isCostValid = () => costInput.valueAsNumber >= 0;
  const computeCost = ({ truePositives, falsePositives }) =>
    costInput.valueAsNumber * (positives - truePositives) + falsePositives;

  const renderFields = () => {
    const point = points[slider.valueAsNumber];
    const { truePositives, falsePositives } = point;
    const values = {
      threshold: point.label,
      true_positives: formatCount(truePositives),
      false_negatives: formatCount(Math.abs(positives - truePositives)),
      false_positives: formatCount(falsePositives),
      true_negatives: formatCount(Math.abs(negatives - falsePositives)),
      recall: formatPercent(truePositives, positives),
      precision: formatPercent(truePositives, truePositives + falsePositives),
      cost: isCostValid() ? formatCount((100 * computeCost(point)) / rowCount) : "n/a",
      config: point.config,
    };
    for (const element of section.querySelectorAll("[data-field]")) {
      element.textContent = values[element.dataset.field];
    }
    slider.setAttribute("aria-valuetext", point.label);
  };
  const selectPoint = (index) => {
    slider.value = index;
    renderFields();
  };

  section.addEventListener("input", renderFields);
  section.querySelector("[name=reset]").addEventListener("click", () => selectPoint(initialIndex));
  section.querySelector("[name=minimize-cost]").addEventListener("click", () => {
    const costs = points.map(computeCost);
    if (isCostValid()) selectPoint(costs.indexOf(Math.min(...costs)));
  });
  section.querySelector("fieldset").disabled = false;
  renderFields();
}
