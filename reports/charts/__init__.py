"""What a run's charts show. `figures` draws them for a paper, and `page` in the browser."""

from dataclasses import dataclass

from reports.charts.agreement import explainer_agreement, metric_harmony
from reports.charts.curves import curve_charts
from reports.charts.dots import cost_charts, score_charts
from reports.charts.kinds import Chart, Curves, HeatMap, Mosaic
from reports.charts.mosaics import cascades, galleries, mean_maps
from reports.run import Run


@dataclass(frozen=True)
class Charts:
    curves: list[Chart[Curves]]
    agreement: list[Chart[HeatMap]]
    harmony: list[Chart[HeatMap]]
    mean_maps: list[Chart[Mosaic]]
    cascades: list[Chart[Mosaic]]
    for_print: list[Chart]
    """The page has interactive forms of these."""

    @property
    def all(self) -> list[Chart]:
        return [chart for charts in vars(self).values() for chart in charts]


def charts_of(run: Run) -> Charts:
    return Charts(
        curves=list(curve_charts(run)),
        agreement=list(explainer_agreement(run)),
        harmony=list(metric_harmony(run)),
        mean_maps=list(mean_maps(run)),
        cascades=list(cascades(run)),
        for_print=[*score_charts(run), *cost_charts(run), *galleries(run)],
    )
