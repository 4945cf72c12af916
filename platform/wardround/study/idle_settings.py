"""Finds the settings that have no effect on a study's method, so that each is reported."""

from collections.abc import Iterator

from wardround.strategy import Strategy, needs_rounds
from wardround.study.run_keys import Training
from wardround.study.schema import Study
from wardround.text import fold

ROUND_FAULTS = ("drop_out", "late", "non_finite", "wrong_shape", "repeated")


def idle_notes(study: Study, stages: int | None) -> list[str]:
    """A sentence for each reason why settings of a study, with its defaults filled in, are idle.

    `stages` are those that were asked for.
    """
    training, baseline = study.training, study.arrangement().baseline
    volumes = [f"forms.{name}" for name, form in study.pictures().items() if form.volumes]
    if baseline:
        idle = {"a baseline is fitted on its own terms": [*_for_rounds(study), *volumes]}
    elif study.solves:
        why = "the weights are solved from sums, without rounds. To train, name other strategies"
        idle = {why: [*_for_rounds(study), *_of_the_method(study)]}
    else:
        plain, given = training.optimizer == "sgd", set(_training_keys(study))
        idle = {
            "the optimizer is SGD": [*given & {"training.betas"}] * plain,
            "no encoder of images is trained": [*given & {"training.augment"}] * _frozen(study),
        }
    idle |= _of_the_data(study, stages)
    return [f"No effect: {', '.join(keys)}; since {why}." for why, keys in idle.items() if keys]


def _of_the_data(study: Study, stages: int | None) -> dict[str, list[str]]:
    data = study.data
    own_images = "image" in study.pictures() or data.source or data.synthetic
    for_images = [f"data.{key}" for key in ("image_size", "preprocess") if getattr(data, key)]
    bounded = {*map(fold, data.bounds)} & {*map(fold, data.targets)} and data.outcome.labelled
    merged = study.stream.by == "none" and (stages or 1) > 1
    return {
        "[data] names no images": [] if own_images else for_images,
        "labels have no bounds": ["data.bounds of a target"] * bool(bounded),
        'stream.by is "none"': ["stream.stages"] * merged,
    }


def _training_keys(study: Study) -> Iterator[str]:
    usual = vars(Training().filled(study.deep, study.architecture().blocks))
    return (f"training.{key}" for key, x in vars(study.training).items() if x != usual[key])


def _for_rounds(study: Study) -> Iterator[str]:
    yield from _training_keys(study)
    yield from (f"[{name}]" for name in ("curriculum", "pretraining") if getattr(study, name))
    yield from (f"faults.{key}" for key in ROUND_FAULTS if getattr(study.faults, key, 0))


def _of_the_method(study: Study) -> Iterator[str]:
    yield from ["model.random_start"] * bool(study.model.options.get("random_start"))
    for choice in study.strategies:
        parts = choice.create("strategies", Strategy).parts(study.architecture())
        yield from [f"the strategy '{choice.name}'"] * any(map(needs_rounds, parts))


def _frozen(study: Study) -> bool:
    return not study.pictures() or bool(study.model.options.get("frozen"))
