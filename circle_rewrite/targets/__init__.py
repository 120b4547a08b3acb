"""What each runtime accepts. A target is a TOML file: see docs/targets.md."""

from circle_rewrite.targets.loading import builtin_targets, load_target
from circle_rewrite.targets.target import Blocker, Target, blockers

__all__ = ["Blocker", "Target", "blockers", "builtin_targets", "load_target"]
