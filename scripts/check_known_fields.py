"""Fails if transformers, sentence-transformers or KerasHub has a field that our readers would refuse as unknown.

    python scripts/check_known_fields.py SITE_PACKAGES

SITE_PACKAGES holds the first two libraries. Their source is only read, so PyTorch is not needed.
"""

import ast
import re
import sys
from pathlib import Path

import keras_nlp

from bert_keras.checkpoints import generation_config, huggingface_config, huggingface_tokenizer, kerashub, known_fields
from bert_keras.checkpoints import sentence_transformers as embedders
from bert_keras.families import FAMILIES

SITE = Path(sys.argv[1])
NO_FIELDS = {"self", "vocab", "merges", "commit_message", "repo_id", "proxies", "subfolder", "return_unused_kwargs"}


def nodes_in(path: Path, kind: type) -> list:
    return [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, kind)]


def config_fields(path: Path) -> set[str]:
    classes = [one for one in nodes_in(path, ast.ClassDef) if one.name.endswith("Config")]
    declared = [line for one in classes for line in one.body if isinstance(line, ast.AnnAssign)]
    return {line.target.id for line in declared if "ClassVar" not in ast.unparse(line.annotation)}


def constructor_arguments(path: Path) -> set[str]:
    return {one.arg for node in nodes_in(path, ast.FunctionDef) if node.name == "__init__" for one in node.args.args}


def config_keys(path: Path) -> set[str]:
    return set(re.findall(r'"(\w+)"', re.search(r"config_keys[^=]*= \[(.*?)\]", path.read_text(), re.DOTALL)[1]))


def comparisons():
    """Yields the name of each of their classes, its fields, and those that we know."""
    transformers = SITE / "transformers"
    for family in (one for one in FAMILIES.values() if one.class_prefix):
        name = family.model_type.replace("-", "_")
        theirs = config_fields(transformers / f"models/{name}/configuration_{name}.py")
        yield (
            name,
            theirs | config_fields(transformers / "configuration_utils.py"),
            huggingface_config.fields_of(family),
        )
        if (tokenizer := transformers / f"models/{name}/tokenization_{name}.py").exists() and nodes_in(
            tokenizer, ast.ClassDef
        ):
            ours = {*huggingface_tokenizer.FIELDS, *family.required_of_tokenizer, *known_fields.IN_TOKENIZER_CONFIG}
            yield f"{name}'s tokenizer", constructor_arguments(tokenizer), ours
    source = (transformers / "generation/configuration_utils.py").read_text()
    yield "GenerationConfig", set(re.findall(r'kwargs.pop\("(\w+)"', source)), generation_config.FIELDS
    library = SITE / "sentence_transformers"
    yield "Transformer", config_keys(library / "base/modules/transformer.py"), embedders.OWN_FIELDS
    yield "Pooling", config_keys(library / "sentence_transformer/modules/pooling.py"), embedders.POOLING_FIELDS
    yield "BertBackbone", set(keras_nlp.models.BertBackbone(10, 1, 1, 4, 4).get_config()), kerashub.BACKBONE_FIELDS
    tokenizer = keras_nlp.models.BertTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"])
    yield "BertTokenizer", set(tokenizer.get_config()), kerashub.TOKENIZER_FIELDS


unknown = []
for owner, fields, known in comparisons():
    assert fields, f"No field of {owner} was found, so its source has changed its form."
    unknown += [f"{owner}: {name}" for name in sorted(fields - NO_FIELDS) if not known_fields.is_known(name, known)]
print("\n".join(unknown) or "Every field is obeyed, refused, or known to change nothing.")
sys.exit(bool(unknown))
