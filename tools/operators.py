"""Write the manual's list of ONNX operators from the importer's tables."""

from pathlib import Path

from pooldnn.integrations.onnx.importer import FAMILIES
from pooldnn.integrations.onnx.work import MEASURING

PAGE = Path(__file__).parents[1] / "docs" / "onnx-operators.md"
_HEAD = "| Kind | ONNX's operators | ONNX Runtime's, in `com.microsoft` |\n|---|---|---|\n"


def table():
    rows = {kind: list(family.IMPORTERS) for kind, family in FAMILIES.items()} | {
        "Sizes": MEASURING
    }
    lines = []
    for kind, names in rows.items():
        parts = (
            ", ".join(
                f"`{name.rpartition('.')[2]}`"
                for name in sorted(names)
                if ("." in name) == is_theirs
            )
            for is_theirs in (False, True)
        )
        lines.append(f"| {kind} | {' | '.join(parts)} |\n")
    return _HEAD + "".join(lines)


if __name__ == "__main__":
    before, _, rest = PAGE.read_text("utf-8").partition(_HEAD)
    PAGE.write_text(before + table() + "\n" + rest.partition("\n\n")[2], "utf-8")
