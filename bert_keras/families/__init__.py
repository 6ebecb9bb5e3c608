"""A family is one file that knows how its checkpoints are spelled, its special tokens, and the parts of its block."""

from bert_keras.families.albert import Albert
from bert_keras.families.bert import Bert
from bert_keras.families.distilbert import DistilBert
from bert_keras.families.electra import Electra
from bert_keras.families.gpt2 import Gpt2
from bert_keras.families.modernbert import ModernBert
from bert_keras.families.mpnet import MPNet
from bert_keras.families.roberta import Roberta
from bert_keras.families.static import Static
from bert_keras.families.xlm_roberta import XlmRoberta
from bert_keras.families.xlnet import XLNet

_BUILT_IN = (Bert, DistilBert, Albert, Roberta, XlmRoberta, Electra, MPNet, ModernBert, XLNet, Gpt2, Static)
FAMILIES = {family.model_type: family() for family in _BUILT_IN}


def of_tokenizer(algorithm: str, double_separator: bool, row_layout: str) -> Bert:
    """The family that a tokenizer comes from, which need not be the model's: some BERTs have XLM-RoBERTa's."""

    def likeness(family: Bert) -> tuple[bool, bool]:
        own = family.tokenizer
        return own.get("row_layout", "start_first") == row_layout, own.get(
            "double_separator", False
        ) == double_separator

    return max((family for family in FAMILIES.values() if family.algorithm == algorithm), key=likeness)
