"""Inputs with which an export is tried before it is published, where the user gives none."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bert_keras import samples
from bert_keras.checkpoints.vocabulary import Vocabulary
from bert_keras.inference.pipeline import Pipeline
from bert_keras.tasks.base.abilities import reads_masks
from bert_keras.tasks.base.entities.task import EntityTask

TEXTS = (
    "Ada Lovelace wrote the first program in London in 1843.",
    "Where was the first program written?",
    "臺北101位於信義區，是一座摩天大樓。",
    "What a wonderful film! I would happily watch it again.",
    "The café in São Paulo was cold, slow and far too expensive.",
    "Angela Merkel met the head of the United Nations in Berlin on Tuesday.",
    "Heavy rain is expected across the north this weekend.",
    "",
)
_MORE_CHINESE = (
    "房间很干净，服务也很周到，下次还会再来。",
    "质量太差了，用了两天就坏了，非常失望。",
    "张伟于2015年毕业于北京大学，现任华为公司高级工程师。",
    "请问怎么修改银行卡的密码？",
    "明天上海有大雨，气温下降到十度。",
    "中国队在昨晚的比赛中以三比一获胜。",
)
_MADE_UP, _WORDS = 40, 20_000
_ENOUGH_FOUND, _MOST_TRIED = 16, 1500


def few(pipeline: Pipeline, fields: Sequence[str], texts: Sequence[str] = TEXTS) -> list[dict[str, Any]]:
    """Returns an input with these `fields` for each text. The default texts are of several lengths and scripts."""
    mask = f" {pipeline.vocabulary.mask}" if reads_masks(pipeline.task) else ""
    inputs = []
    for row in range(len(texts)):
        example: dict[str, Any] = {}
        for column, field in enumerate(fields):
            text = texts[(row + column) % len(texts)] + mask
            is_list = field in pipeline.task.schema.list_fields
            example[field] = (list(dict.fromkeys(text.split()))[:6] or ["no"]) if is_list else text
        inputs.append(example)
    return inputs


def many(pipeline: Pipeline) -> list[dict[str, Any]]:
    """Returns enough inputs, with different enough answers, to tell a broken export from a rounded one."""
    forms = dict(pipeline.task.schema.forms)
    fields = forms.pop("serving_default")
    made = _made_up_texts(pipeline)
    texts = [*varied_texts(), *itertools.islice(made, _MADE_UP)]
    inputs = few(pipeline, fields, texts[::4] if pipeline.task.generated_tokens else texts)
    if isinstance(pipeline.task, EntityTask):
        inputs += _with_entities(pipeline, inputs, made)
    return inputs + [probe for other in forms.values() for probe in few(pipeline, other)]


def varied_texts() -> list[str]:
    _header, *rows = samples.TOPICS.read_text("utf-8").splitlines()
    return [*TEXTS, *_MORE_CHINESE, *(row.split("\t")[0] for row in rows[::2])]


def _made_up_texts(pipeline: Pipeline) -> Iterator[str]:
    words, random = _frequent_words(pipeline.vocabulary, _WORDS), np.random.default_rng(0)
    while True:
        yield " ".join(_made_up_sentence(words, random, 3, 15))


def _with_entities(pipeline: Pipeline, inputs: list[dict[str, Any]], made: Iterator[str]) -> list[dict[str, Any]]:
    """Returns more inputs in which the tagger finds entities. Where it finds none, even a broken export agrees."""
    wanted = _ENOUGH_FOUND - sum(bool(answer["entities"]) for answer in pipeline.predict(inputs))
    found: list[dict[str, Any]] = []
    for _ in range(_MOST_TRIED // 100):
        if len(found) >= wanted:
            break
        texts = list(itertools.islice(made, 100))
        found += [{"text": text} for text, own in zip(texts, pipeline.predict(texts), strict=True) if own["entities"]]
    return found[:_ENOUGH_FOUND]


def _frequent_words(vocabulary: Vocabulary, count: int) -> list[str]:
    """A vocabulary lists its words roughly by frequency."""
    spelled = (spelling.decode(errors="replace") for spelling in vocabulary.spellings)
    words = [text[1:] for text in spelled if text.startswith(" ") and text[1:].isalpha()]
    ideographs = [word for word in words if len(word) == 1 and "\u4e00" <= word <= "\u9fff"]
    longer = [word for word in words if len(word) > 1]
    # In a Chinese vocabulary, the words are single characters.
    is_chinese = len(ideographs) > len(words) / 3
    return (ideographs if is_chinese else longer or words or ["a"])[:count]


def _made_up_sentence(words: Sequence[str], random: np.random.Generator, fewest: int, most: int) -> list[str]:
    length = random.integers(fewest, most + 1)
    return [words[place] for place in random.integers(len(words), size=length)]
