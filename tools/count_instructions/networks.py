"""Multiply-adds an instruction, for each step of an exported network and for plain C."""

import math
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pooldnn as dnn
from pooldnn.cli.model import products
from pooldnn.graph.network import instance_of, steps_of
from tools.count_instructions.trace import MARK, compiler_flags, executed, target_of

_PLAIN_INPUTS = 8  # channels repeat the same instructions, so one output of so many stands for all


@dataclass(frozen=True)
class Count:
    desc: object
    instructions: int
    plain: float  # of a convolution; 0 for other steps, which flatters plain C

    @property
    def products(self):
        return products(self.desc)

    @property
    def is_dense(self):
        return isinstance(self.desc, dnn.ConvolutionDesc) and self.desc.groups == 1


def count(network, machine) -> list[Count]:
    descs = [step.descriptor() for step in steps_of(network)]
    with tempfile.TemporaryDirectory() as folder:
        ours, plain = _ours(network, machine, Path(folder)), _plain(descs, machine, Path(folder))
    return list(map(Count, descs, ours, plain))


def _counts(machine, folder, definitions, statements, *others):
    """Of each statement of a C program."""
    body = "".join(f"mark(); {statement};\n" for statement in statements)
    (folder / "main.c").write_text(f"{MARK}{definitions}\nint main(void) {{\n{body}mark(); }}\n")
    flags = "-O3", *compiler_flags(machine), "-I", Path(__file__).parent
    target_of(machine).build(folder / "main", *flags, folder / "main.c", *others)
    return executed(machine, folder / "main")[1:-1]


def _ours(network, machine, folder):
    """On inputs of zeros: only a NaN or an infinity would take another path."""
    code, header = dnn.export(network, folder)
    ports = instance_of(network).inputs + instance_of(network).outputs
    sizes = [*(port.nbytes for port in ports), "NET_MEMORY_BYTES(1)"]
    buffers = "".join(f"_Alignas(64) char b{n}[{size}];\n" for n, size in enumerate(sizes))
    pointers = "".join(f"(void *)b{n}, " for n in range(len(sizes)))
    steps = [f"net_step({n}, {pointers}0, 1)" for n in range(len(steps_of(network)))]
    return _counts(machine, folder, f'#include "{header.name}"\n{buffers}', steps, code)


def _plain(descs, machine, folder):
    layers = {desc: _cut_down(desc) for desc in descs if _is_plain(desc)}
    shapes = list(dict.fromkeys(layers.values()))
    room = max((math.prod(shape) for shape in shapes), default=1)
    definitions = f'#include "plain_convolution.c"\nfloat x[{room}], w[{room}], y[{room}];\n'
    for number, shape in enumerate(shapes):
        call = f"convolve(x, w, y, {', '.join(map(str, shape))})"
        definitions += f"void __attribute__((noipa)) layer{number}(void) {{ {call}; }}\n"
    counts = _counts(machine, folder, definitions, [f"layer{n}()" for n in range(len(shapes))])
    each = {shape: n / math.prod(shape[:5]) for shape, n in zip(shapes, counts, strict=True)}
    return [products(desc) * each[layers[desc]] if desc in layers else 0 for desc in descs]


def _is_plain(desc):
    return isinstance(desc, dnn.ConvolutionDesc) and len(desc.kernel) == 2


def _cut_down(desc):
    inputs = min(_PLAIN_INPUTS, desc.src.dims[1] // desc.groups)
    return inputs, *desc.dst_desc.dims[2:], *desc.kernel, *desc.stride


def ratios(counts):
    """Multiply-adds an instruction: ours, and plain C's."""
    total = sum(each.products for each in counts)
    ours, plain = sum(each.instructions for each in counts), sum(each.plain for each in counts)
    return total / ours if ours else math.nan, total / plain if plain else math.nan
