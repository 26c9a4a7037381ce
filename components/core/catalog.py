"""The methods by name. Reading the catalogue loads no Keras, so a mistyped scenario is refused at once."""

from dataclasses import dataclass
from typing import Literal

Reports = Literal["channel", "precoders"]


@dataclass(frozen=True)
class Method:
    """Where a method's class is (`module:Class`, within its package) and the options that a scenario may give it."""

    location: str
    options: tuple[str, ...] = ()
    reports: Reports = "channel"
    learned: bool = False
    needs_uplink: bool = False


CODECS: dict[str, Method] = {
    "perfect": Method("perfect:Perfect"),
    "perfect-ev": Method("perfect:PerfectEV", (), "precoders"),
    "pca-ad": Method("pca:PCAAD", ("components", "coefficient_bits", "taps", "early_taps", "basis_period")),
    "pca-ev": Method("pca:PCAEV", ("components", "coefficient_bits", "basis_period"), "precoders"),
    "csinet": Method("csinet:CsiNet", ("bits", "taps", "latents", "nested", "centered"), learned=True),
    "evcsinet": Method(
        "evcsinet:EVCsiNet", ("bits", "blocks", "latents", "width", "nested", "centered"), "precoders", learned=True
    ),
    "dualnet": Method(
        "dualnet:DualNet",
        ("compression", "latent_bits", "comb_pilots", "widths", "full_dense"),
        learned=True,
        needs_uplink=True,
    ),
    "type1": Method("type1:Type1", ("mode", "wideband"), "precoders"),
    "type2": Method("type2:Type2", ("beams", "psk", "subband_amplitude"), "precoders"),
    "etype2": Method("etype2:EType2", ("combination", "precoders_per_subband"), "precoders"),
    "entropy-ad": Method("entropy.codecs:EntropyAD", ("bits", "paths"), learned=True),
    "entropy-ev": Method("entropy.codecs:EntropyEV", ("bits", "paths"), "precoders", learned=True),
}

UPSAMPLERS: dict[str, Method] = {
    "linear": Method("linear:Linear"),
    "lmmse": Method("lmmse:LMMSE"),
    "ul-masking": Method("ul_masking:ULMasking", ("threshold",), needs_uplink=True),
    "srcnn": Method("srcnn:SRCNN", ("widths",), learned=True),
    "istanet": Method("istanet:ISTANet", ("phases", "width", "window_us", "oversampling"), learned=True),
    "srcsinet": Method(
        "srcsinet:SRCsiNet",
        ("mask_widths", "refiner_widths", "window_us", "oversampling"),
        learned=True,
        needs_uplink=True,
    ),
    "sristanet": Method(
        "sristanet:SRISTANet", ("phases", "width", "window_us", "oversampling"), learned=True, needs_uplink=True
    ),
    "ul-wiener": Method("ul_wiener:ULWiener", needs_uplink=True),
    "wiener-net": Method("wiener_net:WienerNet", learned=True, needs_uplink=True),
}
