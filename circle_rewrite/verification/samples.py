"""The reader of samples now lives in `evaluation`."""

from circle_rewrite.evaluation.samples import load_samples
from circle_rewrite.evaluation.sources import sample_files

__all__ = ["load_samples", "sample_files"]
