// Says what the pointer is on. Users' text is only ever set through textContent.
const pressure = JSON.parse(document.getElementById("pressure-data").textContent);
const picture = document.querySelector("#pressure svg");
const stretches = [...picture.querySelectorAll(".column")];
let position = pressure.profile.findLastIndex((point) => point.start <= pressure.instruction);

function tell(element, lines) {
  picture.querySelector(".chosen")?.classList.remove("chosen");
  element.classList.add("chosen");
  document.getElementById("pointed").textContent = lines.filter(Boolean).join("\n");
}

function counted(counts) {
  const present = Object.entries(counts).filter(([, count]) => count);
  return present.map(([name, count]) => `${count} ${name}`).join(", ") || "nothing live";
}

function showStretch(index) {
  position = Math.max(0, Math.min(stretches.length - 1, index));
  const point = pressure.profile[position];
  const counts = counted({
    VGPRs: point.vgprs,
    AGPRs: point.agprs,
    spilled: point.spilled,
    "spill accesses": point.spill_accesses,
  });
  const loop = point.loop_depth ? `, at loop depth ${point.loop_depth}` : "";
  const heading = `From instruction ${point.start}${loop}: ${counts}`;
  tell(stretches[position], [heading, point.location, point.text, point.instruction]);
}

function showHolder(element, holder) {
  const { registers, spilled, idle } = holder;
  const counts = counted({ "in registers": registers, spilled, "unused in the loop": idle });
  const stack = holder.stack.map((frame) => `  ${frame}`);
  tell(element, [counts, holder.location, holder.text, ...stack]);
}

stretches.forEach((element, index) => (element.onpointerover = () => showStretch(index)));
picture.querySelectorAll(".holder").forEach((element, index) => {
  element.onpointerover = () => showHolder(element, pressure.holders[index]);
});
picture.onkeydown = (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (step) showStretch(position + step);
};
showStretch(position);
