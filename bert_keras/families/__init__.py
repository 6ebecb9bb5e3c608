"""A family is one file that knows how its checkpoints are spelled, its special tokens, and the parts of its block."""

from bert_keras.families.albert import Albert
from bert_keras.families.bert import Bert
from bert_keras.families.distilbert import DistilBert
from bert_keras.families.roberta import Roberta
from bert_keras.families.xlm_roberta import XlmRoberta

FAMILIES = {family.model_type: family for family in (Bert(), DistilBert(), Albert(), Roberta(), XlmRoberta())}


def of_tokenizer(algorithm: str, double_separator: bool) -> Bert:
    """The family that a tokenizer comes from, which need not be the model's: some BERTs have XLM-RoBERTa's."""
    alike = [family for family in FAMILIES.values() if family.algorithm == algorithm]
    return next((f for f in alike if f.tokenizer.get("double_separator", False) == double_separator), alike[0])
