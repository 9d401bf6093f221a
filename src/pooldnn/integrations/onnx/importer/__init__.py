"""ONNX's operators as ops of a program: a few lines each, in one table for each family."""

from pooldnn.integrations.onnx.importer import (
    arithmetic,
    attention,
    blocks,
    control,
    fused,
    indexing,
    integers,
    layers,
    logic,
    movement,
    quantized,
    random,
    recurrent,
    sampling,
    selection,
    spectra,
    statistics,
)

FAMILIES = {
    "Convolution, pooling and products": layers,
    "Attention": attention,
    "Recurrences": recurrent,
    "Reductions and normalisations": statistics,
    "Activations, arithmetic and casts": arithmetic,
    "Fused": fused,
    "Logic": logic,
    "Movement": movement,
    "Indexing": indexing,
    "Searches": selection,
    "Sampling": sampling,
    "Spectra": spectra,
    "Branches and loops": control,
    "Random numbers": random,
    "Quantized": quantized,
    "Integer products": integers,
    "Weights in blocks": blocks,
}
IMPORTERS = {name: each for family in FAMILIES.values() for name, each in family.IMPORTERS.items()}
