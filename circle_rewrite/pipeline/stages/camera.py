"""Makes the model take a camera's bytes."""

from dataclasses import dataclass

from circle_rewrite.edits.camera.front import take_camera
from circle_rewrite.evaluation.scaling import PixelScaling
from circle_rewrite.ir import Model
from circle_rewrite.pipeline.candidate import Candidate, Contract, Stage, Trace


@dataclass(frozen=True, eq=False)
class Camera(Stage):
    scaling: PixelScaling

    contract = Contract.PIXELS

    def run(self, model: Model, parent: Candidate, setting: None) -> Trace:
        return Trace(notes=take_camera(model, self.scaling.camera, self.scaling))
