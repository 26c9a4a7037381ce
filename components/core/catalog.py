"""The methods by name. Reading the catalogue loads no Keras, so a mistyped scenario is refused at once."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Literal

from .errors import CsiloopError

Reports = Literal["channel", "precoders"]


@dataclass(frozen=True)
class Method:
    """Where a method's class is (`module:Class`, within its package) and the options that a scenario may give it.

    `limits` holds the largest value of each option that takes memory or time.
    """

    location: str
    options: tuple[str, ...] = ()
    reports: Reports = "channel"
    learned: bool = False
    needs_uplink: bool = False
    limits: Mapping[str, int] = field(default_factory=dict)
    predicts: bool = False
    selects_ports: bool = False


_PCA_LIMITS = {"components": 1024, "basis_period": 10_000}
_AUTOENCODER_LIMITS = {"bits": 1_000_000, "latents": 4096}
_ENTROPY_LIMITS = {"bits": 1_000_000, "paths": 256}
_WINDOW_LIMITS = {"window_us": 1000, "oversampling": 16}
_ISTA_LIMITS = _WINDOW_LIMITS | {"phases": 100, "width": 256}
_SRS_LIMITS = {"srs_occasions": 32}
# The longest list of widths, which is a network's depth.
_MOST_LAYERS = 32
# The furthest that a predictor looks, in report periods.
MOST_AHEAD = 1000
# The numbers of ports that a gNB can form for one user.
SELECTION_PORTS = (4, 8, 12, 16, 24, 32, 48, 64)

CODECS: dict[str, Method] = {
    "perfect": Method("perfect:Perfect"),
    "perfect-ev": Method("perfect:PerfectEV", (), "precoders"),
    "pca-ad": Method(
        "pca:PCAAD",
        ("components", "coefficient_bits", "taps", "early_taps", "basis_period"),
        limits=_PCA_LIMITS | {"taps": 4096},
    ),
    "pca-ev": Method("pca:PCAEV", ("components", "coefficient_bits", "basis_period"), "precoders", limits=_PCA_LIMITS),
    "csinet": Method(
        "csinet:CsiNet",
        ("bits", "taps", "latents", "nested", "centered"),
        learned=True,
        limits=_AUTOENCODER_LIMITS | {"taps": 512},
    ),
    "evcsinet": Method(
        "evcsinet:EVCsiNet",
        ("bits", "blocks", "latents", "width", "nested", "centered"),
        "precoders",
        learned=True,
        limits=_AUTOENCODER_LIMITS | {"blocks": 256, "width": 4096},
    ),
    "dualnet": Method(
        "dualnet:DualNet",
        ("compression", "latent_bits", "comb_pilots", "widths", "full_dense"),
        learned=True,
        needs_uplink=True,
        limits={"widths": 256},
    ),
    "type1": Method("type1:Type1", ("mode", "wideband"), "precoders"),
    "type2": Method("type2:Type2", ("beams", "psk", "subband_amplitude"), "precoders"),
    "etype2": Method("etype2:EType2", ("combination", "precoders_per_subband"), "precoders"),
    "etype2-doppler": Method(
        "etype2_doppler:EType2Doppler", ("combination", "intervals", "precoders_per_subband"), "precoders"
    ),
    "fetype2": Method("fetype2:FeType2", ("combination", "delay_window", "ports"), "precoders", selects_ports=True),
    "port-pvq": Method("port_pvq:PortPVQ", ("bits", "ports"), "precoders", limits={"bits": 4096}, selects_ports=True),
    "entropy-ad": Method("entropy.codecs:EntropyAD", ("bits", "paths"), learned=True, limits=_ENTROPY_LIMITS),
    "entropy-ev": Method(
        "entropy.codecs:EntropyEV", ("bits", "paths"), "precoders", learned=True, limits=_ENTROPY_LIMITS
    ),
    "entropy-track": Method(
        "tracking.codec:EntropyTrack", ("bits", "ahead", "rank", "paths"), limits=_ENTROPY_LIMITS, predicts=True
    ),
}

UPSAMPLERS: dict[str, Method] = {
    "linear": Method("linear:Linear"),
    "lmmse": Method("lmmse:LMMSE"),
    "sbl": Method("sbl:SBL"),
    "ul-masking": Method("ul_masking:ULMasking", ("threshold",), needs_uplink=True),
    "srcnn": Method("srcnn:SRCNN", ("widths",), learned=True, limits={"widths": 512}),
    "istanet": Method(
        "istanet:ISTANet", ("phases", "width", "window_us", "oversampling"), learned=True, limits=_ISTA_LIMITS
    ),
    "srcsinet": Method(
        "srcsinet:SRCsiNet",
        ("mask_widths", "refiner_widths", "window_us", "oversampling"),
        learned=True,
        needs_uplink=True,
        limits=_WINDOW_LIMITS | {"mask_widths": 256, "refiner_widths": 256},
    ),
    "sristanet": Method(
        "sristanet:SRISTANet",
        ("phases", "width", "window_us", "oversampling"),
        learned=True,
        needs_uplink=True,
        limits=_ISTA_LIMITS,
    ),
    "ul-wiener": Method("ul_wiener:ULWiener", ("srs_occasions",), needs_uplink=True, limits=_SRS_LIMITS),
    "wiener-net": Method(
        "wiener_net:WienerNet",
        ("srs_occasions",),
        learned=True,
        needs_uplink=True,
        limits=_SRS_LIMITS | {"stages": 32, "width": 256, "shared_width": 512, "beam_oversampling": 8},
    ),
}

PREDICTORS: dict[str, Method] = {
    "ar": Method("autoregression:Autoregression", ("order", "window"), limits={"order": 63, "window": 64}),
    "doppler": Method("doppler:Doppler", ("order", "window"), limits={"order": 63, "window": 64}),
}

CATALOGS = {"codec": CODECS, "upsampler": UPSAMPLERS, "predictor": PREDICTORS}


def built_in(kind: str, name: object) -> Method | None:
    """The catalogue's entry for a "codec", "upsampler" or "predictor", if it has one."""
    return CATALOGS[kind].get(name.lower()) if isinstance(name, str) else None


def check_limits(kind: str, name: object, options: Mapping[str, Any]) -> None:
    """Refuses options that are too large for a built-in method of this `kind`. Users' own methods have no limits."""
    method = built_in(kind, name)
    for option, most in method.limits.items() if method else ():
        given = options.get(option)
        values = given if isinstance(given, list | tuple) else [given]
        if len(values) > _MOST_LAYERS:
            raise CsiloopError(f"{name} takes at most {_MOST_LAYERS} entries in {option}, not {len(values)}")
        if any(isinstance(value, Real) and not value <= most for value in values):
            raise CsiloopError(f"{name} takes {option} of at most {most:,}, not {given}")
