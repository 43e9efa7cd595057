"""Turn a run into statistics, findings, leaderboards and figures. Nothing here imports torch."""

from reports.atomic import replacing
from reports.csv_files import write_table
from reports.output import print_leaderboard, write_reports
from reports.render.plotting import plot_maps
from reports.run import Run
from reports.schema import FORMAT_VERSION, file_name

__all__ = [
    "FORMAT_VERSION",
    "Run",
    "file_name",
    "plot_maps",
    "print_leaderboard",
    "replacing",
    "write_reports",
    "write_table",
]
