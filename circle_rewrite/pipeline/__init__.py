"""The main job: rewrite a model, verify it, write it."""
