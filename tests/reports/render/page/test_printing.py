import re
import subprocess

import numpy as np
from PIL import Image

from reports.content.panels import COLOURS
from reports.content.wording import number

A4_TEXT = 703
"""The pixels between the margins."""


def test_a_pdf_has_every_column_of_every_model_and_its_interval_plots(visit, make_study, tmp_path):
    long = {"max_sensitivity": "Max-sensitivity to noise", "rrs": "Relative representation stability"}
    labels = ["integrated_gradients", "gradcam", "random"]
    run = make_study(labels=labels, metrics={label: {"title": title} for label, title in long.items()})
    pages = visit(run).print_to(tmp_path / "report.pdf")
    text = " ".join(pages)
    table_1, *of_models = re.split(r"ISIC, model \w+ \((?![^↑↓]*continued)", text.partition("Table 1: ")[2])
    for (model, rows), table in zip(run.summary.groupby("model", sort=False), of_models, strict=True):
        for row in rows.itertuples():
            assert f"[{number(row.low)}, {number(row.high)}]" in table
        for metric, info in run.study.metrics.items():
            own = rows[(rows["metric"] == metric) & (rows["explainer"] != "random")]["value"]
            assert number(own.max() if info.better == "higher" else own.min()) in table_1
            assert f"{info.title} {info.better} is better · {model}" in text

    first = next(i for i, page in enumerate(pages, 1) if "is better · plain" in page)
    subprocess.run(
        ["pdftoppm", "-f", str(first), "-singlefile", "report.pdf", "plots"], cwd=tmp_path, check=True
    )
    dots = np.asarray(Image.open(tmp_path / "plots.ppm")) == Image.new("RGB", (1, 1), COLOURS[1]).getpixel(
        (0, 0)
    )
    assert dots.all(-1).sum() > 50


def test_on_paper_every_run_and_model_appears_and_nothing_passes_the_margin(visit, make_thesis, make_study):
    metrics = [f"a_metric_with_a_long_name_{i}" for i in range(24)]
    page = visit(make_thesis(), make_study(["wide"], ["gradient", "gradcam", "own"], metrics, title="Herlev"))
    page.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
    page.resize(A4_TEXT, 1000)
    assert [text.split(" (")[0] for text in page.texts("#intervals h3")] == [
        "gradcam. Model plain", "gradcam. Model other", "Herlev. Model wide"
    ]  # fmt: skip
    assert (len(page.texts("#gallery h3")), len(page.texts(".glance a"))) == (2, 3)
    assert max(page.each("td, th, figure, .card", "node.getBoundingClientRect().right")) <= A4_TEXT
