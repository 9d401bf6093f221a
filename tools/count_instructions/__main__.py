"""Count executed instructions: `python -m tools.count_instructions [MODEL ...]`.

A model is an ONNX file, or the name of one of the benchmark's networks.
With models, it gives multiply-adds an instruction. With none, it counts pooling layers.
"""

import argparse
from pathlib import Path

import pooldnn as dnn
from pooldnn.integrations.onnx import load
from tools.bench import zoo
from tools.count_instructions import networks, pooling
from tools.count_instructions.trace import MACHINES, target_of


def report(path, machine, alg, by_step):
    network = load(path, dnn.Engine(isa=MACHINES[machine][0], threads=1), alg=alg)
    counts = networks.count(network, machine)
    if by_step:
        for each, row in zip(counts, network.explain().splitlines()[1:], strict=False):
            print(f"{each.instructions:13,} {each.products / each.instructions:6.2f}  {row}")
    dense = [each for each in counts if each.is_dense]
    least = min((each.products / each.instructions for each in dense), default=0)
    (ours, plain), (ours_dense, _) = networks.ratios(counts), networks.ratios(dense)
    print(
        f"{path.name} on {machine}, {alg}: {sum(each.instructions for each in counts):,} "
        f"instructions; multiply-adds each: {ours:.2f} in all (plain C {plain:.2f}), "
        f"{ours_dense:.2f} in dense layers (the least {least:.2f})",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--on", nargs="+", choices=MACHINES, default=["neon", "rvv128", "rvv512"])
    parser.add_argument("--alg", choices=["auto", "direct"], default="auto")
    parser.add_argument("--steps", action="store_true", help="show each step")
    options = parser.parse_args()
    for machine in options.on:
        if missing := target_of(machine).missing:
            raise SystemExit(f"counting {missing}")
    if not options.models:
        pooling.report()
    known = {network.name: network for network in zoo.NETWORKS}
    for model in options.models:
        path = known[model].file() if model in known else Path(model)
        for machine in options.on:
            report(path, machine, options.alg, options.steps)


if __name__ == "__main__":
    main()
