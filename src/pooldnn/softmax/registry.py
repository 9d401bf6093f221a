"""The ranking of softmax implementations."""

from __future__ import annotations

from pooldnn.core.descriptor import tensors_of
from pooldnn.kernel.real import generator_declines
from pooldnn.runtime.implementation import Definition, Reference, arguments_for, define
from pooldnn.runtime.tuned import Family, ranked
from pooldnn.softmax.across import Across
from pooldnn.softmax.along import Along
from pooldnn.softmax.desc import SoftmaxDesc
from pooldnn.softmax.problem import Problem
from pooldnn.softmax.reference import ReferenceKernel

_FAMILY = Family("jit_softmax", generator_declines, Problem.of, (Along, Across))
_ranking = ranked([_FAMILY], Reference(ReferenceKernel))
define(SoftmaxDesc, Definition(_ranking, lambda desc, _: arguments_for(tensors_of(desc))))
