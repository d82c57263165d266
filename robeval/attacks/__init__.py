"""The attacks. Each is a function of a probe, and of the parameters that `spec.methods` lists for it."""

from collections.abc import Callable

from robeval.attacks import apgd, auto, deepfool, exhaustive, fgsm, jsma, one_pixel, pgd, sparse_rs, square

METHODS: dict[str, Callable[..., None]] = {
    "auto": auto.auto,
    "fgsm": fgsm.fgsm,
    "ifgsm": fgsm.ifgsm,
    "mifgsm": fgsm.mifgsm,
    "pgd": pgd.pgd,
    "apgd": apgd.apgd,
    "square": square.square,
    "deepfool": deepfool.deepfool,
    "jsma": jsma.jsma,
    "one-pixel": one_pixel.one_pixel,
    "sparse-rs": sparse_rs.sparse_rs,
    "exhaustive": exhaustive.exhaustive,
}
