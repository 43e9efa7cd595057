"""Turn a finished run's tables into statistics and leaderboards."""

from reports.atomic import replacing
from reports.csv_files import write_table
from reports.info import FORMAT_VERSION
from reports.output import print_leaderboard, write_reports
from reports.paths import file_name
from reports.run import Run

__all__ = [
    "FORMAT_VERSION",
    "Run",
    "file_name",
    "print_leaderboard",
    "replacing",
    "write_reports",
    "write_table",
]
