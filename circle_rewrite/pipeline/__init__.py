"""The main job: rewrite a model, verify it, write it.

The command starts anew for each model of a build, and imports are most of a small model's time.
So what only an option needs (edits, conversion, targets, verification) is imported at its use.
"""
