"""Write the manual's list of ONNX operators from the importer's tables."""

from pathlib import Path

from pooldnn.integrations.onnx.importer import FAMILIES
from pooldnn.integrations.onnx.work import MEASURING

PAGE = Path(__file__).parents[1] / "docs" / "onnx-operators.md"
_HEAD = "| Kind | ONNX's operators | ONNX Runtime's, in `com.microsoft` |\n|---|---|---|\n"


def _spelt(names):
    return ", ".join(f"`{name.rpartition('.')[2]}`" for name in sorted(names))


def table():
    rows = {kind: family.IMPORTERS for kind, family in FAMILIES.items()} | {"Sizes": MEASURING}
    lines = []
    for kind, names in rows.items():
        theirs = {name for name in names if "." in name}
        lines.append(f"| {kind} | {_spelt(set(names) - theirs)} | {_spelt(theirs)} |\n")
    return _HEAD + "".join(lines)


if __name__ == "__main__":
    before, _, rest = PAGE.read_text("utf-8").partition(_HEAD)
    PAGE.write_text(before + table() + "\n" + f"\n{rest}".partition("\n\n")[2], "utf-8")
