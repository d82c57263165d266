"""From a model file and training images to a hardened file."""

import onnx

from robeval.defences.provenance import mark_of, marked, require_own_files, snapshot_path
from robeval.defences.rewrite import with_drop_max
from robeval.defences.trainee import Trainee
from robeval.defences.training import train
from robeval.models.classifier import Classifier
from robeval.models.conversion import as_onnx, with_graph
from robeval.models.onnx_graph import producers
from robeval.models.onnx_runtime import OnnxRuntime
from robeval.models.twin.twin import choose_device
from robeval.runs.files import write_atomically
from robeval.setup.subject import Subject
from robeval.spec.errors import InputError, some
from robeval.spec.progress import Progress
from robeval.spec.settings import Hardening, Settings


def harden_model(subject: Subject, options: Hardening, settings: Settings, progress: Progress) -> None:
    """Writes `options.output`, and the snapshots beside it, unless this very job has done so before."""
    mark = mark_of(subject, options, settings)
    require_own_files(options, mark)
    if options.output.exists():
        progress.note(f"{options.output} is already trained.")
        return
    classifier, runtime = as_onnx(subject.classifier)
    if runtime.decision.threshold is not None:  # it would shift the logits that training sees
        classifier, runtime = with_graph(classifier, runtime.model)
    if runtime.is_quantised:
        raise InputError(f"{runtime.name} is int8. Harden the float model that it was made from, then quantise again.")
    layers = runtime.feature_layers(tuple(settings.layer)) if options.conformity else ()
    if options.drop_max:
        classifier, runtime = with_graph(classifier, _with_drop_max(classifier, runtime, options))
    trainee = Trainee(classifier, runtime, layers, subject.trial_pixels(), choose_device(settings.device))

    waiting = list(options.snapshots)
    for accuracy in train(trainee, subject, options, settings.seed, progress):
        while waiting and 100 * accuracy >= waiting[0]:
            path = snapshot_path(options.output, waiting.pop(0))
            write_atomically(path, marked(trainee.to_onnx(), mark))
            progress.note(f"Saved {path} at a training accuracy of {accuracy:.1%}.")
    if waiting:
        progress.note(f"Training accuracy never reached {waiting[0]}%, so it has no snapshot. Try more --epochs.")
    write_atomically(options.output, marked(trainee.to_onnx(), mark), durable=True)
    progress.note(f"Saved {options.output}. It takes the same preprocessing: {subject.classifier.recipe.flags()}")


def _with_drop_max(classifier: Classifier, runtime: OnnxRuntime, options: Hardening) -> onnx.ModelProto:
    pools = runtime.layers()["pooling"]
    if not pools:
        raise InputError(f"{runtime.name} has no max pooling, so --drop-max has nothing to replace.")
    chosen = pools if "all" in options.pool else [runtime.tensor_named(name) for name in options.pool] or pools[:1]
    if others := set(chosen) - set(pools):
        raise InputError(f"{some(others)} is not a max-pooling layer. Those are: {some(pools)}.")
    nodes = producers(runtime.exposed.graph.node)
    sources = list(dict.fromkeys(nodes[name].input[0] for name in chosen))
    examples = dict(zip(sources, runtime.values_of(sources, classifier.form.trial_inputs(1)), strict=True))
    return with_drop_max(runtime.exposed, {name: examples[nodes[name].input[0]] for name in chosen}, options.drop)
