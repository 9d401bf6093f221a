"""A random problem with its data. Making one runs no kernel."""

import random
from dataclasses import dataclass, field

import numpy as np


class Dice(random.Random):
    """One seed's random choices, with `arrays` for whole tensors."""

    def __init__(self, seed):
        super().__init__(seed)
        self.arrays = np.random.default_rng(self.getrandbits(64))

    def chance(self, probability):
        return self.random() < probability

    def weighted(self, weights):
        return self.choices(list(weights), list(weights.values()))[0]


@dataclass(frozen=True)
class Problem:
    seed: int
    desc: object
    inputs: dict = field(repr=False)  # by argument name, in logical order
    has_answer: bool = True  # a garbage workspace has none, but must still do no harm

    def summary(self):
        """The descriptor's fields that are not at their defaults, on one line."""
        fields = self.desc.model_dump(
            mode="json", exclude_defaults=True, serialize_as_any=True, fallback=str
        )
        fields |= {"src": self.desc.src_desc, "dst": self.desc.dst_desc}
        return " ".join(f"{name}={value}" for name, value in fields.items())
