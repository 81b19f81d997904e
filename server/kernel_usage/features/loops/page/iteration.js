{
  const figure = document.getElementById("iteration");
  const ticks = [...figure.querySelectorAll(".tick")];
  const links = [...figure.querySelectorAll(".link")];
  ticks.forEach((tick, position) => tick.addEventListener("pointerenter", () => {
    const others = [];
    for (const link of links) {
      const ends = link.dataset.ends.split(" ").map(Number);
      link.classList.toggle("chosen", ends.includes(position));
      if (ends.includes(position)) others.push(ticks[ends.find((end) => end !== position)]);
    }
    const relation = tick.classList.contains("waits") ? " waits for " : " is waited for by ";
    const names = [...new Set(others.map((other) => other.textContent.split(",")[0]))];
    const rest = others.length ? relation + names.slice(0, 4).join("; ") : "";
    figure.querySelector("figcaption").textContent = tick.textContent + rest;
  }));
}
