"""In headless Chromium: a script added to the page uses it, and leaves what it saw in the title."""

import html
import json
import re

import pytest

from kernel_usage.answers.formats import formatted
from kernel_usage.features.inspect.answer import Inspection
from kernel_usage.features.report.answer import Report
from loop_kernels import listing_of, reading
from support import call, cli, need, run
from synthetic import write_log
from tiles import build_listing, place_of

PROBE = """<script>
const rows = () => [...document.querySelectorAll("tr.kernel")];
const click = (title) => [...document.querySelectorAll("#kernels th")]
  .find((heading) => heading.textContent === title).click();
const search = (text) => {
  const box = document.getElementById("filter");
  box.value = text;
  box.dispatchEvent(new Event("input"));
};
document.title = JSON.stringify((() => { %s })());
</script>"""


def in_browser(page, steps, folder):
    (folder / "page.html").write_text(page + PROBE % steps)
    options = ["--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={folder}/profile"]
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    dom = run(
        need("chromium"), *options, *offline, "--dump-dom", (folder / "page.html").as_uri()
    ).stdout
    return json.loads(html.unescape(re.search("<title>(.*?)</title>", dom, re.DOTALL)[1]))


@pytest.mark.thorough
def test_10000_kernels_sort_filter_and_open(tmp_path):
    log = write_log(tmp_path / "log", 10_000)
    page = cli("report", log, "--arch", "gfx942", "--format", "html").stdout
    assert not re.search(r"(src|href)=|url\(|@import", page)
    steps = """
        const seen = { drawn: rows().length, bars: document.querySelectorAll("rect").length };
        seen.points = document.querySelectorAll("#staircase circle").length > 0;
        click("VGPR"); click("VGPR");
        seen.fewest = rows()[0].cells[1].textContent;
        search("d256 dropout");
        seen.shown = document.getElementById("shown").textContent;
        rows()[0].click();
        seen.detail = document.querySelector(".detail").textContent.includes("TileFmhaTraits<");
        return seen;"""
    matching = len(re.findall("Building.*_d256.*dropout", log.read_text()))
    assert in_browser(page, steps, tmp_path) == {
        "drawn": 200,
        "bars": 8,
        "points": True,
        "fewest": "24",
        "shown": f"200 of {matching} shown",
        "detail": True,
    }


def test_names_stay_text(log, tmp_path):
    name = "</script><img/id=injected>"
    (tmp_path / "log").write_text(log.replace("Name: recursive", f"Name: {name}"))
    page = cli("report", tmp_path / "log", "--format", "html").stdout
    steps = """search("injected"); rows()[0].click();
        return [document.querySelectorAll("img").length, rows()[0].cells[0].textContent];"""
    assert in_browser(page, steps, tmp_path) == [0, name]


def test_copies_are_counted_and_found_by_any_of_their_units(built, tmp_path):
    answer = call("report", source=built / "build.log")
    answer["kernels"][2].update(copies=2, copy_units=["first.cpp", "second.cpp"])
    steps = """search("second.cpp");
        return rows().map((row) => [row.cells[0].textContent, row.lastChild.textContent]);"""
    assert in_browser(as_page(answer), steps, tmp_path) == [[answer["kernels"][2]["label"], "2"]]


def test_a_comparison_shows_before_and_after(built, log, tmp_path):
    (tmp_path / "log").write_text(log.replace("SGPRs Spill: 0", "SGPRs Spill: 7", 1))
    page = cli("compare", built / "build.log", tmp_path / "log", "--format", "html").stdout
    steps = 'return document.querySelector("tr.regression").cells[2].textContent;'
    assert in_browser(page, steps, tmp_path) == "SGPR spill 0 → 7"


def test_pointing_at_the_picture_of_a_kernel_shows_its_source_lines(tmp_path):
    build_listing(tmp_path / "k.s")
    answer = call("inspect_kernel", source=tmp_path / "k.s", match="crowded", source_lines=True)
    pressure = answer["pressure"]
    pressure["holders"][1]["text"] = hostile = "</script><img id=injected>"
    steps = """
        const picture = document.querySelector("#pressure svg");
        const box = (part) => picture.querySelector(part).getBoundingClientRect();
        const told = () => document.getElementById("pointed").textContent;
        const pointAt = ({ x, y, width, height }) => {
          const element = document.elementFromPoint(x + width / 2, y + height / 2);
          element.dispatchEvent(new PointerEvent("pointerover", { bubbles: true }));
          return told();
        };
        const seen = { loop: pointAt(box(".loop")) };
        picture.onkeydown({ key: "ArrowRight" });
        seen.moves = told() !== seen.loop;
        seen.holders = [box(".holder rect"), box(".holder + .holder rect")].map(pointAt);
        const registers = (y) => (box(".vgprs").bottom - y) / box(".spilled").height;
        seen.limit = registers(box(".limit").y + box(".limit").height / 2);
        seen.spills = box(".spill").width > 0;
        seen.images = document.querySelectorAll("img").length;
        return seen;"""
    seen = in_browser(as_page(answer), steps, tmp_path)
    assert f"{place_of('accumulate(')}\naccumulate(sum, q, a.in[step]);" in seen["loop"]
    assert "at loop depth 1" in seen["loop"]
    assert f"{place_of('auto sum')}\nauto sum = " in seen["holders"][0]
    assert hostile in seen["holders"][1]
    # Five waves have 96 registers each.
    assert round(seen["limit"] * (pressure["peak"] + pressure["spilled"])) == 96
    assert (seen["moves"], seen["spills"], seen["images"]) == (True, True, 0)


def as_page(answer):
    return formatted((Inspection if "kernel" in answer else Report)(**answer), "html")


def test_the_iteration_the_banks_and_the_diff_are_drawn(tmp_path):
    before, after = (
        listing_of(tmp_path, reading("k", f"t * {row} + i"), name=f"r{row}") for row in (33, 8)
    )
    page = cli("inspect-kernel", after, "--excerpt=diff", "--against", before, "--format=html")
    steps = """
        const all = (selector) => [...document.querySelectorAll(selector)];
        const centre = (element) => {
          const box = element.getBBox();
          return [box.x + box.width / 2, box.y + box.height / 2];
        };
        const [link] = all("#iteration .link");
        const ends = [link.getPointAtLength(0), link.getPointAtLength(link.getTotalLength())];
        const [load, wait] = all("#iteration .tick:is(.lds_reads, .waits)");
        const near = (point, element) =>
          Math.hypot(point.x - centre(element)[0], point.y - centre(element)[1])
          < element.getBBox().width / 2;
        wait.dispatchEvent(new Event("pointerenter"));
        const cells = all("#diff .changed td").map((cell) => cell.getBoundingClientRect());
        return {
          joins: near(ends[0], load) && near(ends[1], wait),
          told: document.querySelector("#iteration figcaption").textContent.replace(/ v\\d+/, ""),
          lanes: all(".banks .collides").length,
          banks: new Set(all(".banks .collides").map((one) => one.getAttribute("x"))).size,
          beside: cells[0].top === cells[1].top && cells[0].right <= cells[1].left + 1,
        };"""
    assert in_browser(page.stdout, steps, tmp_path) == {
        "joins": True,
        "told": "s_waitcnt lgkmcnt(0) waits for ds_read_b32",
        "lanes": 32,
        "banks": 4,  # a stride of 8 words reaches only so many of the 32
        "beside": True,
    }
