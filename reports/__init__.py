"""Turn a finished run's tables into statistics and leaderboards."""

from reports.atomic import replacing
from reports.csv_files import write_table
from reports.output import print_leaderboard, write_reports
from reports.run import Run
from reports.schema import FORMAT_VERSION, file_name

__all__ = [
    "FORMAT_VERSION",
    "Run",
    "file_name",
    "print_leaderboard",
    "replacing",
    "write_reports",
    "write_table",
]
