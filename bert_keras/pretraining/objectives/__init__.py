"""An objective is one file that knows its features, head, loss and metrics. A pretrainer sums their losses."""

from bert_keras.errors import check_choice
from bert_keras.pretraining.objectives.contract import Objective
from bert_keras.pretraining.objectives.masked_tokens import MaskedTokens
from bert_keras.pretraining.objectives.replaced_tokens import ReplacedTokens
from bert_keras.pretraining.objectives.sampled_tokens import SampledTokens
from bert_keras.pretraining.objectives.sentence_pairs import NextSentence, NoSentenceTask, SentenceOrder

TOKEN_OBJECTIVES: dict[str, Objective] = {
    "masked": MaskedTokens(),
    "sampled": SampledTokens(),
    "replaced": ReplacedTokens(),
}
SENTENCE_OBJECTIVES = {"next": NextSentence(), "order": SentenceOrder(), "none": NoSentenceTask()}


def choose(objective: str, sentence_task: str = "next") -> tuple[Objective, NextSentence]:
    check_choice("objective", objective, TOKEN_OBJECTIVES)
    check_choice("sentence_task", sentence_task, SENTENCE_OBJECTIVES)
    return TOKEN_OBJECTIVES[objective], SENTENCE_OBJECTIVES[sentence_task]
