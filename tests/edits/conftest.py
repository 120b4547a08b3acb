import pytest

from circle_rewrite import load, optimize, save
from circle_rewrite.edits.apply import apply_edits
from circle_rewrite.edits.naming import strip
from circle_rewrite.edits.request import Edits
from circle_rewrite.edits.verifying import verify_edited
from circle_rewrite.ir import Model


@pytest.fixture
def edit(tmp_path):
    """Edits a model or file, verifies that, and gives the result as read back, and the notes."""

    def edited(source, passes=(), **request):
        if isinstance(source, Model):
            save(source, source := tmp_path / f"source.{source.format}")
        model, edits = load(source), Edits(**request)
        notes = apply_edits(model, edits).notes
        optimize(model, passes=passes)
        if edits.strip:
            strip(model)
        save(model, result := tmp_path / f"edited.{model.format}")
        verification = verify_edited(source, result, edits)
        assert verification.passed, verification
        return load(result), notes

    return edited
