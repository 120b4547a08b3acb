"""The switches of ONE's circle2circle, and the part of a onecc file that holds them."""

from circle_rewrite.circle2circle.job import Job, run
from circle_rewrite.circle2circle.onecc import read_onecc

__all__ = ["Job", "read_onecc", "run"]
