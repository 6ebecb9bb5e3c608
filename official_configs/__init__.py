"""The published architectures and the paper's recipes, from the JSON files beside this one."""

import json
from importlib import resources
from typing import Any


def architectures() -> dict[str, dict[str, Any]]:
    """Config fields by name. The 24 small models of Turc et al. (2019) are a grid, such as bert_l4_h256."""
    published = _read("architectures.json")
    grid = published["small_models"]
    small = {
        f"bert_l{layers}_h{hidden}": {
            "num_hidden_layers": layers,
            "hidden_size": hidden,
            "num_attention_heads": hidden // grid["head_size"],
            "intermediate_size": hidden * grid["intermediate_ratio"],
        }
        for layers in grid["num_hidden_layers"]
        for hidden in grid["hidden_size"]
    }
    named = {
        name: published["common"] | small.get(fields.pop("like", None), {}) | fields
        for name, fields in published["models"].items()
    }
    return named | {name: published["common"] | fields for name, fields in small.items()}


def vocabulary_of_size(size: int) -> str | None:
    """The hub model that has the published vocabulary of this size."""
    return _read("architectures.json")["vocabularies"].get(str(size))


def recipes(command: str) -> dict[str, dict[str, Any]]:
    """Settings by recipe name, for "pretrain" or "finetune". Each recipe builds on the default one."""
    named = _read("recipes.json")[command]
    return {name: named["default"]["settings"] | recipe["settings"] for name, recipe in named.items()}


def _read(name: str) -> dict[str, Any]:
    return json.loads(resources.files(__name__).joinpath(name).read_bytes())
