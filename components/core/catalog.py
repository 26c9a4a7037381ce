"""The methods by name. Reading the catalogue loads no Keras, so a mistyped scenario is refused at once."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from .errors import CsiloopError
from .options import FLAG, Number, OneOf, Values, Whole, Widths

Reports = Literal["channel", "precoders"]


@dataclass(frozen=True)
class Method:
    """Where a method's class is (`module:Class`, within its package) and the options that a scenario may give it.

    Each option comes with the values that it can take, which are checked here for scenarios and constructors alike.
    Only a training may set the `sizes` of its network.
    """

    location: str
    options: Mapping[str, Values] = field(default_factory=dict)
    reports: Reports = "channel"
    learned: bool = False
    needs_uplink: bool = False
    sizes: Mapping[str, Values] = field(default_factory=dict)
    predicts: bool = False
    selects_ports: bool = False


# The furthest that a predictor looks, in report periods.
MOST_AHEAD = 1000
# The most bits of a quantiser for one real number.
MOST_QUANTIZER_BITS = 12
# The numbers of ports that a gNB can form for one user.
SELECTION_PORTS = (4, 8, 12, 16, 24, 32, 48, 64)

_Options = dict[str, Values]
_BITS, _PATHS, _PORTS = Whole(1, 1_000_000), Whole(1, 256), OneOf(SELECTION_PORTS)
_QUANTIZER_BITS, _TAPS, _R = Whole(1, MOST_QUANTIZER_BITS), Whole(1, 4096), OneOf((1, 2))
_PCA: _Options = {"components": Whole(1, 1024), "coefficient_bits": _QUANTIZER_BITS, "basis_period": Whole(1, 10_000)}
_AUTOENCODER: _Options = {"bits": _BITS, "latents": Whole(1, 4096), "nested": FLAG, "centered": FLAG}
_WINDOW: _Options = {"window_us": Number(0, 1000, above=True), "oversampling": Number(1, 4)}
_ISTA: _Options = {
    "phases": Whole(1, 100),
    "width": Whole(4, 256, even=True),
    **_WINDOW,
    "reweightings": Whole(0, 100),
    "damped_step": FLAG,
}
_SRS: _Options = {"srs_occasions": Whole(1, 32)}
_EXTRAPOLATOR: _Options = {"order": Whole(1, 63), "window": Whole(2, 64)}

CODECS: dict[str, Method] = {
    "perfect": Method("perfect:Perfect"),
    "perfect-ev": Method("perfect:PerfectEV", {}, "precoders"),
    "pca-ad": Method("pca:PCAAD", _PCA | {"taps": _TAPS, "early_taps": Whole(0, _TAPS.most - 1)}),
    "pca-ev": Method("pca:PCAEV", _PCA, "precoders"),
    "csinet": Method("csinet:CsiNet", _AUTOENCODER | {"taps": Whole(1, 512)}, learned=True),
    "evcsinet": Method(
        "evcsinet:EVCsiNet",
        _AUTOENCODER | {"blocks": Whole(1, 256), "width": Whole(1, 4096)},
        "precoders",
        learned=True,
    ),
    "dualnet": Method(
        "dualnet:DualNet",
        {
            "compression": Number(1),
            "latent_bits": _QUANTIZER_BITS,
            "comb_pilots": _TAPS,
            "widths": Widths(256),
            "full_dense": FLAG,
            "trained_bits": Widths(_QUANTIZER_BITS.most),
        },
        learned=True,
        needs_uplink=True,
    ),
    "type1": Method("type1:Type1", {"mode": OneOf((1, 2, "A", "B")), "wideband": FLAG}, "precoders"),
    "type2": Method(
        "type2:Type2", {"beams": OneOf((2, 3, 4)), "psk": OneOf((4, 8)), "subband_amplitude": FLAG}, "precoders"
    ),
    "etype2": Method("etype2:EType2", {"combination": OneOf(range(1, 9)), "precoders_per_subband": _R}, "precoders"),
    "etype2-doppler": Method(
        "etype2_doppler:EType2Doppler",
        {"combination": OneOf(range(1, 10)), "intervals": OneOf((1, 2, 4, 8)), "precoders_per_subband": _R},
        "precoders",
    ),
    "fetype2": Method(
        "fetype2:FeType2",
        {"combination": OneOf(range(1, 9)), "delay_window": OneOf((2, 4)), "ports": _PORTS},
        "precoders",
        selects_ports=True,
    ),
    "port-pvq": Method("port_pvq:PortPVQ", {"bits": Whole(1, 4096), "ports": _PORTS}, "precoders", selects_ports=True),
    "entropy-ad": Method("entropy.codecs:EntropyAD", {"bits": _BITS, "paths": _PATHS}, learned=True),
    "entropy-ev": Method("entropy.codecs:EntropyEV", {"bits": _BITS, "paths": _PATHS}, "precoders", learned=True),
    "entropy-track": Method(
        "tracking.codec:EntropyTrack",
        {"bits": Whole(24, _BITS.most), "ahead": Number(0, MOST_AHEAD), "rank": Whole(1, 1024), "paths": _PATHS},
        predicts=True,
    ),
}

UPSAMPLERS: dict[str, Method] = {
    "linear": Method("linear:Linear"),
    "lmmse": Method("lmmse:LMMSE"),
    "sbl": Method("sbl:SBL"),
    "ul-masking": Method("ul_masking:ULMasking", {"threshold": Number(0)}, needs_uplink=True),
    "srcnn": Method("srcnn:SRCNN", {"widths": Widths(512, 2)}, learned=True),
    "istanet": Method("istanet:ISTANet", _ISTA, learned=True),
    "srcsinet": Method(
        "srcsinet:SRCsiNet",
        {"mask_widths": Widths(256, 2), "refiner_widths": Widths(256, 2), **_WINDOW},
        learned=True,
        needs_uplink=True,
    ),
    "sristanet": Method("sristanet:SRISTANet", _ISTA, learned=True, needs_uplink=True),
    "ul-wiener": Method("ul_wiener:ULWiener", _SRS, needs_uplink=True),
    "wiener-net": Method(
        "wiener_net:WienerNet",
        _SRS,
        learned=True,
        needs_uplink=True,
        sizes={
            "stages": Whole(1, 32),
            "width": Whole(1, 256),
            "shared_width": Whole(1, 512),
            "beam_oversampling": Whole(1, 8),
        },
    ),
}

PREDICTORS: dict[str, Method] = {
    "ar": Method("autoregression:Autoregression", _EXTRAPOLATOR),
    "doppler": Method("doppler:Doppler", _EXTRAPOLATOR),
}

CATALOGS = {"codec": CODECS, "upsampler": UPSAMPLERS, "predictor": PREDICTORS}
PACKAGES = {"codec": "feedback", "upsampler": "upsamplers", "predictor": "predictors"}


def built_in(kind: str, name: object) -> Method | None:
    """The catalogue's entry for a "codec", "upsampler" or "predictor", if it has one."""
    return CATALOGS[kind].get(name.lower()) if isinstance(name, str) else None


def catalog_name(cls: type) -> tuple[str, str] | None:
    """The kind and the name of a built-in method's class."""
    package, _, location = f"{cls.__module__}:{cls.__name__}".removeprefix("csiloop.components.").partition(".")
    for kind, catalog in CATALOGS.items():
        for name, method in catalog.items():
            if (package, location) == (PACKAGES[kind], method.location):
                return kind, name
    return None


def check_values(kind: str, name: object, options: Mapping[str, Any]) -> None:
    """Refuses a value that a built-in method of this `kind` cannot take. None is left to its constructor."""
    method = built_in(kind, name)
    for option, values in {**method.options, **method.sizes}.items() if method else ():
        if (value := options.get(option)) is not None and value not in values:
            raise CsiloopError(f"{name} takes {option} {values}, not {value!r}")
