"""The settings that a score is made from."""

from typing import Self

from pydantic import model_validator

from ..link.settings import LinkSettings
from ..loop.settings import FeedbackSettings, FeedbackSystem, LoopSettings


class Cell(FeedbackSystem):
    """A system with its feedback and its downlink."""

    link: LinkSettings = LinkSettings()

    @model_validator(mode="after")
    def _link_snr_is_used(self) -> Self:
        self.refuse_unused_snr("link")
        return self


class Setup(LoopSettings, Cell):
    """One chain at one point of the sweep, with every key resolved."""

    # The subbands of the truth, which a chain's own `feedback` does not change.
    scoring: FeedbackSettings = FeedbackSettings()
    # Whether any chain beside it predicts. By default all then warm up as long, and are scored on the same slots.
    beside_prediction: bool = False

    @property
    def scored_snapshots(self) -> range:
        return self.report_snapshots[-(self.feedback.reports or 0) :]
