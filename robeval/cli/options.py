"""Every option, declared once. `spec.settings` checks the values, for flags, files and the API alike."""

import click

from robeval.spec.methods import METHODS
from robeval.spec.recipes import CROPS, FILTERS, RECIPES
from robeval.spec.threats import KINDS

Group = tuple[str, list[click.Option]]


def option(name: str, metavar: str, help: str, multiple: bool = False) -> click.Option:
    return click.Option([name], metavar=metavar, help=help, multiple=multiple)


def flag(name: str, help: str) -> click.Option:
    return click.Option([name], is_flag=True, default=None, help=help)


DATA: Group = "Data", [
    option("--data", "PATH", "Class folders, a flat folder, one image, .npz, .npy or Parquet."),
    option("--labels", "FILE", "A table of file names and labels, or an array of labels."),
    option("--label-column", "NAME", "The table's column of labels, where it has several."),
    flag("--skip-missing", "Go on where the table lists pictures that are absent."),
    option("--classes", "A,B|FILE", "Class names, in the order of the outputs. B=C+D joins labels; B=* the rest."),
    option("--split", "NAME", "Which split to read. Default: test, else validation."),
    option("--limit", "N", "Use a seeded sample of N images, keeping class proportions."),
    option("--seed", "N", "Seed of the sample and the attacks. Default: 0."),
]  # fmt: skip
MODEL: Group = "Model input, (pixel in [0, 1] × scale − mean) / std; inferred if you state none of it", [
    option("--preprocess", "NAME", f"A named recipe: {', '.join(RECIPES)}."),
    option("--scale", "X", "Default: 1."),
    option("--mean", "X,Y,Z", "In the model's channel order. Default: 0."),
    option("--std", "X,Y,Z", "Default: 1."),
    flag("--bgr/--rgb", "The model's channel order. Default: RGB."),
    option("--size", "N|HxW", "The input size, where the file does not say."),
    option("--resize", "HOW", "stretch (default), crop, or N or HxW: shorter side or both to that, then crop."),
    option("--resample", "FILTER", f"{', '.join(FILTERS)}. Default: bilinear, which is Pillow's."),
    option("--crop-as", "LIBRARY", f"Whose rounding a crop follows: {', '.join(CROPS)}. Default: the first."),
    flag("--exif/--no-exif", "Whether pictures are turned as their EXIF says. Default: they are."),
    option("--frame", "N", "Which frame or page of each file, counting from 1."),
    option("--bits", "N", "How many bits deep images use, such as 12 of 16."),
    option("--window", "LOW,HIGH", "The values that are black and white; for DICOM, after its rescale."),
    flag("--grey", "The images are grey, so attacks move the model's three channels together."),
    option("--layout", "nchw|nhwc", "The order of the axes, where the file does not say."),
    option("--head", "NAME", "The output that holds the class scores, where several could."),
    option("--threshold", "P", "A two-class model says class 1 above this. Default: 0.5."),
    flag("--trust-model", "Load a file that could run code, such as .pt2."),
]  # fmt: skip
EFFORT = option("--effort", "LEVEL", "For auto and sweeps: quick, standard (default) or thorough.")
_THREATS = ", ".join(f"{kind.kind}:{kind.example}" for kind in KINDS.values())
ATTACKS: Group = "Attacks", [
    option("--threat", "KIND[:BUDGET]", f"Such as {_THREATS}; a kind alone gives breaking points.", multiple=True),
    option("--pixels", "1,5", "Short for --threat pixels: how many pixels may change.", multiple=True),
    option("--linf", "2/255,8/255", "Likewise: how far every pixel may move, from 0 to 1.", multiple=True),
    option("--l2", "0.5", "Likewise: the Euclidean size of the whole change.", multiple=True),
    option("--method", "NAME[:K=V,...]", f"May be repeated: {', '.join(METHODS)}. Default: auto.", multiple=True),
    option("--target", "CLASS", "Count only a change to this class."),
    EFFORT,
]  # fmt: skip
SWEEPS: Group = "Interpolation", [
    option("--pairs", "N", "How many pairs of images to blend; 0 for none. Default: 500."),
    option("--per-class", "N", "Instead, every cross-class pair of N images a class."),
    option("--steps", "N", "Steps along each path. Default: 100."),
]  # fmt: skip
LAYERS: Group = "Features", [
    option("--layer", "NAME", "May be repeated. Default: the last convolution and hidden dense layer.", multiple=True),
]  # fmt: skip
DEVICE = [
    option("--device", "auto|cpu|cuda", "Where the search runs."),
    option("--provider", "auto|cpu|cuda", "Where onnxruntime runs."),
]
RUN: Group = "Run", [
    option("--time", "10m", "Stop by then, with a complete result on a fair sample of the images."),
    option("--out", "DIR", "The run folder; give it again to resume. Default: under robeval-runs/."),
    flag("--images/--no-images", "Whether outputs may hold pixels and file names. On, except for gate."),
    *DEVICE,
    option("--ray", "ADDRESS|local", "Spread the work over a Ray cluster."),
]  # fmt: skip
CONFIG = option("--config", "FILE", "Settings file. Default: robeval.toml, if there is one.")
GENERAL = [
    flag("--json", "Print one JSON object instead of tables."),
    flag("--quiet", "No progress and no notes."),
    flag("--debug", "Show a traceback with an error."),
]
