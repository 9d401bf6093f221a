"""The nodes that nothing here computes rightly, as their attributes show."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from onnx import numpy_helper

from pooldnn.integrations.onnx.attributes import Attributes
from pooldnn.integrations.onnx.protos import all_nodes

_SLIDING = "AveragePool Conv ConvInteger ConvTranspose LpPool MaxPool QLinearConv"


def slides_too_widely(operator: str, attributes: Attributes) -> bool:
    return len(attributes.get("kernel_shape", ())) > 3 and operator in _SLIDING.split()


def refusal(operator: str, attributes: Attributes) -> str | None:
    """Why the node cannot run, if it cannot."""
    if slides_too_widely(operator, attributes):
        return "it slides along more than three axes"
    for applies, fault in _FAULTS.get(operator.removeprefix("ai.onnx.ml."), ()):
        if applies(attributes):
            return f"ONNX's evaluator is wrong about {fault}"
    return None


def _draws_from_a_seed(given: Attributes) -> bool:
    return any(each.name == "seed" for n in all_nodes(given["body"]) for each in n.attribute)


def _weighs_out_of_order(given: Attributes) -> bool:
    places, is_weighted = given["ngram_indexes"], given["mode"] != "TF"
    is_uniform = len(set(given.get("weights", ()))) == 1
    is_in_order = "weights" in given and places == list(range(len(places)))
    return is_weighted and not (is_uniform or is_in_order)


def _classes(given: Attributes) -> int:
    return sum(len(each) for name, each in given.items() if name.startswith("classlabels"))


def _transform(given: Attributes) -> Any:
    return given.get("post_transform", "NONE")


def _scores_one_class_oddly(given: Attributes) -> bool:
    """Whether trees give one score that is neither a logit nor a probability of two classes."""
    if len(scored := set(given.get("class_ids", ()))) != 1:
        return False
    is_probability = _transform(given) == "NONE" and min(given.get("class_weights", [0])) >= 0
    is_usual = scored == {0} and _classes(given) <= 2 and len(given.get("base_values", ())) < 2
    return not (is_usual and (is_probability or _transform(given) == "LOGISTIC"))


def _picks_among_targets(given: Attributes) -> bool:
    """Whether trees pick an extreme of several targets. An unscored one is the largest float."""
    return given.get("n_targets", 1) > 1 and given.get("aggregate_function") in (2, 3, "MIN", "MAX")


def _numbers(given: Attributes, name: str) -> list[Any]:
    return numpy_helper.to_array(given[name]).ravel().tolist() if name in given else []


def _has_nan_key(given: Attributes) -> bool:
    keys = [*given.get("keys_floats", ()), *_numbers(given, "keys_tensor")]
    return any(isinstance(key, float) and math.isnan(key) for key in keys)


_Fault = tuple[Callable[[Attributes], bool], str]
_SEEDED: _Fault = _draws_from_a_seed, "a seed in its body, and draws the same numbers on each turn"
_NO_INTERCEPTS: _Fault = lambda a: "intercepts" not in a, "a model without intercepts"
_EXTREMES: _Fault = _picks_among_targets, "the least or greatest score of several targets"
_TENSORS: _Fault = lambda a: any(n.endswith("_as_tensor") for n in a), "attributes given as tensors"
_ONE_SCORE = "one score for two classes, with this post_transform"

_FAULTS: dict[str, list[_Fault]] = {
    "Attention": [
        (lambda a: min(a.get("scale", 0), a.get("softcap", 0)) < 0, "a negative scale or softcap")
    ],
    "Loop": [_SEEDED],
    "Scan": [_SEEDED],
    "SequenceMap": [_SEEDED],
    "RegexFullMatch": [
        (
            lambda a: "[:" in a.get("pattern", "") and ":]" in a["pattern"],
            "classes such as [:alpha:]",
        )
    ],
    "TfIdfVectorizer": [(_weighs_out_of_order, "weights that are missing, or in another order")],
    "LabelEncoder": [
        (_has_nan_key, "a key that is NaN"),
        (lambda a: "classes_strings" in a, "classes_strings"),
        (lambda a: "default_tensor" in a and "values_tensor" not in a, "default_tensor alone"),
    ],
    "LinearRegressor": [_NO_INTERCEPTS],
    "LinearClassifier": [
        _NO_INTERCEPTS,
        (lambda a: len(a["intercepts"]) < _classes(a) and _transform(a) != "LOGISTIC", _ONE_SCORE),
    ],
    "SVMClassifier": [
        (lambda a: not any(a.get("vectors_per_class", ())), "a model without support vectors"),
        (lambda a: bool(a.get("prob_a")) and _classes(a) > 2, "probabilities of over two classes"),
        (lambda a: _classes(a) == 2 and _transform(a) not in ("NONE", "LOGISTIC"), _ONE_SCORE),
    ],
    "TreeEnsemble": [
        _EXTREMES,
        (lambda a: a.get("post_transform", 0) != 0, "post_transform"),
        (lambda a: 0 in _numbers(a, "membership_values"), "a set that holds 0"),
    ],
    "TreeEnsembleClassifier": [_TENSORS, (_scores_one_class_oddly, _ONE_SCORE)],
    "TreeEnsembleRegressor": [_TENSORS, _EXTREMES],
}
