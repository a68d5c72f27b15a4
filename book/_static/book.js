// Small mends to the theme: wide things, the two drawers, and the search's snippets.
"use strict";

const SCROLLING = `.pst-scrollable-table-container, .scroll, .output.text_html,
  div.math, div.math mjx-container, span.math.wide`;

// A formula in a line of text cannot break, so one that is too long gets a box of its own.
function boxLongFormulas() {
  for (const formula of document.querySelectorAll("span.math:not(.wide)")) {
    const line = formula.closest("p, li, dd, td, th");
    const drawn = formula.querySelector("mjx-container");
    if (line && drawn && drawn.getBoundingClientRect().width > line.clientWidth + 1) {
      formula.classList.add("wide");
    }
  }
}

function markOverflow(box) {
  const hidden = box.scrollWidth - box.clientWidth;
  box.classList.toggle("scrolls", hidden > 4);
  box.classList.toggle("more", hidden - box.scrollLeft > 4);
}

function mendWideThings() {
  boxLongFormulas();
  for (const box of document.querySelectorAll(SCROLLING)) {
    markOverflow(box);
    box.onscroll = () => markOverflow(box);
  }
}

function mendDrawers() {
  const contents = document.getElementById("pst-secondary-sidebar-modal");
  contents?.addEventListener("click", (event) => {
    if (event.target.closest("a")) contents.close();
  });
  const menu = document.getElementById("pst-primary-sidebar-modal");
  const showPlace = () => menu.querySelector("a.current")?.scrollIntoView({ block: "center" });
  if (menu) new MutationObserver(showPlace).observe(menu, { attributeFilter: ["open"] });
}

// A snippet should be prose: no buttons, formulas, code or outputs.
function mendSnippets() {
  if (typeof Search === "undefined") return;
  Search.htmlToText = (html, anchor) => {
    const page = new DOMParser().parseFromString(html, "text/html");
    const article = page.querySelector("article.bd-article");
    if (!article) return "";
    const noise = ".headerlink, .cell, .run-time, .highlight, script, style";
    article.querySelectorAll(noise).forEach((element) => element.remove());
    article.querySelectorAll(".math").forEach((element) => element.replaceWith("…"));
    const part = anchor && page.getElementById(anchor.slice(1));
    return (part || article).textContent;
  };
}

document.addEventListener("DOMContentLoaded", () => {
  mendDrawers();
  mendSnippets();
});
window.addEventListener("load", async () => {
  await window.MathJax?.startup?.promise;
  await document.fonts.ready;
  mendWideThings();
  // The column changes size with the window, and when a solution is unfolded.
  const article = document.querySelector("article.bd-article");
  if (article) new ResizeObserver(() => requestAnimationFrame(mendWideThings)).observe(article);
  document.documentElement.dataset.mended = "";
});
