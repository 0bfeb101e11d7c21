"use strict";

function saveSvg(figure) {
  const text = new XMLSerializer().serializeToString(figure.querySelector("svg"));
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "image/svg+xml" }));
  link.download = `${figure.dataset.name}.svg`;
  link.click();
}

// Print only `figure`, with the page size set to its viewBox.
function savePdf(figure) {
  const plot = figure.querySelector(".plot");
  const { width, height } = plot.querySelector("svg").viewBox.baseVal;
  const pageStyle = document.createElement("style");
  const originalTitle = document.title;
  pageStyle.textContent = `@page { size: ${width}pt ${height}pt; margin: 0; }`;
  document.head.append(pageStyle);
  document.body.append(plot);
  document.body.classList.add("single-figure");
  document.title = figure.dataset.name;
  const restorePage = () => {
    pageStyle.remove();
    figure.querySelector("figcaption").after(plot);
    document.body.classList.remove("single-figure");
    document.title = originalTitle;
  };
  window.addEventListener("afterprint", restorePage, { once: true });
  window.print();
}

function copyMethods(button) {
  const paragraph = document.getElementById("paragraph");
  window.getSelection().selectAllChildren(paragraph);
  navigator.clipboard?.writeText(paragraph.innerText).then(() => (button.textContent = "Copied"), () => {});
}

// Long figures and tables start collapsed, to keep the following sections reachable.
for (const container of document.querySelectorAll("figure > .plot, figure > .scrollable")) {
  if (container.offsetHeight < (container.matches(".scrollable") ? 640 : 1300)) continue;
  const button = document.createElement("button");
  const toggleCollapsed = () => (button.textContent = container.classList.toggle("collapsed") ? "Show all" : "Show less");
  button.className = "collapse-toggle";
  button.addEventListener("click", () => {
    toggleCollapsed();
    if (container.matches(".collapsed")) button.scrollIntoView({ block: "nearest" });
  });
  container.after(button);
  toggleCollapsed();
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-save=svg]")) saveSvg(target.closest("figure"));
  if (target.matches("[data-save=pdf]")) savePdf(target.closest("figure"));
  if (target.matches("[data-copy]")) copyMethods(target);
});
