"""Scores of what the gNB holds against the true channel at the time of the report."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from csiloop.components.metrics import squared_cosines, squared_error_ratio
from csiloop.components.precoders import subband_precoders

from ..link.phy.precoding import gnb_modes
from ..link.phy.spectral_efficiency import spectral_efficiency
from .base import Samples, Score

if TYPE_CHECKING:
    from ..loop.feedback_loop import Csi
    from ..scenario.schema import Setup
    from .evaluation import Trial

Measured = Iterator[tuple[str, np.ndarray]]


class PerReport(Score):
    """Averages each user's values over its reports."""

    reuses_basis = True

    def measure(self, trial: "Trial", metrics: set[str]) -> dict[str, Samples]:
        reports = [dict(self.measure_report(trial, slot, csi, metrics)) for slot, csi in trial.reports()]
        return {name: np.mean([report[name] for report in reports], axis=0) for name in reports[0]}

    def measure_report(self, trial: "Trial", slot: int, csi: "Csi", metrics: set[str]) -> Measured:
        raise NotImplementedError


class Nmse(PerReport):
    """The end-to-end error, and that of each stage when the stages before it are exact (Lin et al., section II)."""

    def measure_report(self, trial: "Trial", slot: int, csi: "Csi", metrics: set[str]) -> Measured:
        if trial.chain.genie:
            return
        sounding = trial.sounding(slot)
        end_to_end = squared_error_ratio(csi.channel, sounding.truth)
        yield "nmse_db", end_to_end
        if "nmse_estimation_db" in metrics:
            yield "nmse_estimation_db", squared_error_ratio(sounding.pilots, sounding.clean_pilots)
        if "nmse_feedback_db" in metrics:
            yield "nmse_feedback_db", squared_error_ratio(csi.decoded, sounding.pilots)
        if "nmse_upsampling_db" in metrics:

            def upsampling_loss() -> np.ndarray:
                exact = np.array_equal(csi.decoded, sounding.clean_pilots) and not trial.setup.ssb_lag
                return (
                    end_to_end if exact else squared_error_ratio(trial.chain.upsample_clean(sounding), sounding.truth)
                )

            yield "nmse_upsampling_db", trial.for_system((trial.setup.key("upsampler"), slot), upsampling_loss)


class Similarity(PerReport):
    """Compares eigenvectors, so that codecs of channels and of precoders meet the same untruncated truth."""

    tables = ("scoring",)

    def measure_report(self, trial: "Trial", slot: int, csi: "Csi", metrics: set[str]) -> Measured:
        scoring, grid = trial.setup.scoring, trial.chain.grid
        for suffix, subbands in (("", scoring.subbands(grid)[1]), ("_subcarrier", np.arange(grid.subcarriers))):
            if metrics & {f"gcs{suffix}", f"sgcs{suffix}"}:
                cosines = self._squared_cosines(trial, slot, csi, subbands)
                yield f"gcs{suffix}", np.sqrt(cosines).mean(axis=(1, 2))
                yield f"sgcs{suffix}", cosines.mean(axis=(1, 2))

    def _squared_cosines(self, trial: "Trial", slot: int, csi: "Csi", subbands: np.ndarray) -> np.ndarray:
        def eigenvectors(channel: np.ndarray) -> np.ndarray:
            if channel.shape[1] == 1 and subbands[-1] + 1 == len(subbands):
                return channel.conj()
            return subband_precoders(channel, subbands, rank, average)

        rank, average = trial.setup.link.rank, trial.setup.scoring.average
        key = ("true eigenvectors", trial.setup.is_nr, slot, subbands.tobytes(), rank, average)
        truth = trial.for_block(key, lambda: eigenvectors(trial.sounding(slot).truth))
        if csi.precoders is None:
            return squared_cosines(eigenvectors(csi.held), truth)
        # A chain may report on subbands of its own; each stretch where they overlap the truth's counts once.
        reported, true = np.unique([trial.chain.subbands, subbands], axis=1)
        return squared_cosines(csi.precoders[..., reported], truth[..., true])


class SpectralEfficiency(PerReport):
    tables = ("link",)

    def group(self, setup: "Setup") -> int:
        return setup.link.users

    def measure_report(self, trial: "Trial", slot: int, csi: "Csi", metrics: set[str]) -> Measured:
        setup, truth = trial.setup, trial.sounding(slot).truth
        subbands = None if csi.precoders is None else trial.chain.subbands
        late = trial.for_block("late", lambda: trial.channels.prefix_interference("downlink")) if setup.is_nr else 0.0
        link, users = setup.link, trial.channels.user_ids
        modes = trial.for_chain(("held modes", slot, link.prg, link.rank), lambda: gnb_modes(csi.held, subbands, link))
        rates = spectral_efficiency(truth, csi.held, link, subbands, setup.seed, users, late, modes)
        yield "spectral_efficiency", rates
