"""A form of a kernel's IR that ignores its names and how it computes its addresses.

LLVM folds constants and drops dead code. Then all scalar integer arithmetic leaves the listing,
and stands as a polynomial wherever it is used. Every other instruction keeps its place: pooldnn
runs no optimiser, so their order and their loop are what the machine gets.
"""

import hashlib
import itertools
import re
from collections import Counter

import llvmlite.binding as llvm

_NAME = r"%[\w.]+"
_HINTS = re.compile(r" (?:nsw|nuw|nusw|inbounds|exact|nneg|samesign|#\d+)(?!\w)|\s*;.*")
_OPERAND = rf"({_NAME}|-?\d+)"
_ARITHMETIC = re.compile(rf"(add|sub|mul|shl|or disjoint|xor) i64 {_OPERAND}, {_OPERAND}")
_ADDRESS = re.compile(rf"getelementptr (?:\[(\d+) x )?(\w+)\]?, ptr ({_NAME}), i64 {_OPERAND}")
_SCALAR = re.compile(
    r"(?:add|sub|mul|[su]div|[su]rem|shl|[al]shr|and|or|xor|icmp|select|[sz]ext|trunc) "
    r"(?!.*(?:<|float|double|half))|call i\d+ @llvm\.[su](?:min|max)\."
)
_SYMMETRIC = re.compile(
    rf"((?:and|or|icmp eq|icmp ne) i\d+ |call i\d+ @llvm\.[su](?:min|max)\.i\d+\(i\d+ )"
    rf"{_OPERAND}, (?:i\d+ )?{_OPERAND}\)?"
)
_ARGUMENT = re.compile(rf"load (?:i64|ptr), ptr ({_NAME}),")
_BYTES = {"half": 2, "float": 4, "double": 8, "ptr": 8, "i8": 1, "i16": 2, "i32": 4, "i64": 8}
_LONGEST_TERM = 120


def without_symbol(ir):
    return re.sub(r"(?m)^(define void @)\w+", r"\1kernel", ir)


def optimised(ir):
    """No pass here unrolls, hoists or merges loads, which would hide a change of the kernel."""
    llvm.initialize_native_target()
    machine = llvm.Target.from_default_triple().create_target_machine()
    with llvm.create_context() as context, llvm.parse_assembly(ir, context) as module:
        module.verify()
        passes = llvm.create_new_module_pass_manager()  # one that is used twice aborts
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.add_aggressive_dce_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.PipelineTuningOptions()))
        return str(module)


def instructions(ir):
    return len(re.findall(r"(?m)^  \S", ir))


# A polynomial is a Counter of coefficients, by the sorted tuple of each term's factors.


def _constant(number):
    return Counter({(): number})


def _sum(left, right):
    total = Counter(left)
    total.update(right)
    return total


def _product(left, right):
    total = Counter()
    for (ours, a), (theirs, b) in itertools.product(left.items(), right.items()):
        total[tuple(sorted(ours + theirs))] += a * b
    return total


def _spelled(polynomial):
    signed = {factors: (times + 2**63) % 2**64 - 2**63 for factors, times in polynomial.items()}
    terms = [
        "*".join([str(times)] * (times != 1 or not factors) + list(factors))
        for factors, times in sorted(signed.items())
        if times
    ]
    return f"({' + '.join(terms)})" if len(terms) > 1 else "".join(terms) or "0"


class _Function:
    def __init__(self, head, lines):
        self.lines = lines
        self.definitions = dict(line.split(" = ", 1) for line in lines if line.startswith("%"))
        self.values = {}
        for index, name in enumerate(re.findall(_NAME, head)):
            self._call(name, f"%p{index}")

    def _call(self, name, atom):
        self.values[name] = Counter({(atom,): 1})

    def _is_arithmetic(self, text):
        """The kernel's arguments never change, so it does not matter when they are read."""
        if load := _ARGUMENT.match(text):
            address = load[1]
            while step := _ADDRESS.fullmatch(self.definitions.get(address, "")):
                address = step[3]
            return self.values.get(address) == {("%p0",): 1}
        return bool(_ADDRESS.fullmatch(text) or _SCALAR.match(text))

    def _value(self, operand):
        if not operand.startswith("%"):
            return _constant(int(operand))
        if operand not in self.values:
            self._evaluate(operand, self.definitions[operand])
        return self.values[operand]

    def _evaluate(self, name, text):
        if (polynomial := self._polynomial(text)) is not None:
            self.values[name] = polynomial
            return
        if pair := _SYMMETRIC.fullmatch(text):
            operands = sorted(_spelled(self._value(operand)) for operand in pair.groups()[1:])
            term = pair[1].partition("(")[0].strip() + " " + ", ".join(operands)
        else:
            term = self._substituted(text)
        if len(term) > _LONGEST_TERM:
            term = hashlib.sha256(term.encode()).hexdigest()[:16]
        self._call(name, f"{{{term}}}")

    def _polynomial(self, text):
        if address := _ADDRESS.fullmatch(text):
            count, element, base, index = address.groups()
            size = _constant(int(count or 1) * _BYTES[element])
            return _sum(self._value(base), _product(self._value(index), size))
        if not (arithmetic := _ARITHMETIC.fullmatch(text)):
            return None
        operation, left, right = arithmetic.groups()
        if operation in ("add", "or disjoint"):
            return _sum(self._value(left), self._value(right))
        if operation == "mul":
            return _product(self._value(left), self._value(right))
        if operation == "sub":
            return _sum(self._value(left), _product(self._value(right), _constant(-1)))
        if operation == "shl" and right.isdecimal():
            return _product(self._value(left), _constant(2 ** int(right)))
        if operation == "xor" and right == "-1":
            return _product(_sum(self._value(left), _constant(1)), _constant(-1))
        return None

    def _substituted(self, text):
        return re.sub(_NAME, lambda name: _spelled(self._value(name[0])), text)

    def listing(self):
        """Values are numbered within their block, so that a change stays local in a diff."""
        kept, blocks = [], itertools.count()
        for line in self.lines:
            name, _, text = line.partition(" = ")
            if line.endswith(":"):
                block, numbers = f"%b{next(blocks)}", itertools.count()
                self._call(f"%{line[:-1]}", block)
                kept.append(f"%{line}")
            elif not line.startswith("%"):
                kept.append(f"  {line}")
            elif not self._is_arithmetic(text):
                self._call(name, f"{block}.{next(numbers)}")
                kept.append(f"  {line}")
        return [self._substituted(line) for line in kept]


def normal_form(ir):
    listing = []
    for head, body in re.findall(r"(?ms)^(define [^\n]*)\n(.*?)^}", ir):
        lines = [_HINTS.sub("", line).strip() for line in body.splitlines()]
        listing += _Function(head, list(filter(None, lines))).listing()
    return "\n".join([*listing, *re.findall(r"(?m)^!\d+ = .*", ir), ""])
