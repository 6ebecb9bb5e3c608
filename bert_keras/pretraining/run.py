"""A whole pretraining run, from scratch or from a checkpoint, as `bert-keras pretrain` starts it."""

import dataclasses
from pathlib import Path
from typing import Any

from bert_keras import official_configs, storage
from bert_keras.checkpoints import formats
from bert_keras.checkpoints.record import Checkpoint
from bert_keras.config import BertConfig
from bert_keras.errors import InputError, check_range, listing
from bert_keras.modeling.encoder import BertEncoder
from bert_keras.pretraining import evaluation
from bert_keras.pretraining.dataset import HELD_OUT_SHARE, Batches, ExampleSettings
from bert_keras.pretraining.model import BertPretrainer
from bert_keras.pretraining.monitor import Monitor
from bert_keras.pretraining.preparation import prepare
from bert_keras.reporting import log
from bert_keras.text.tokenizer import Tokenizer
from bert_keras.training import folder as run_folder
from bert_keras.training.settings import RunSettings, is_chief
from bert_keras.training.trainer import Phase, Trainer

_HELD_OUT_EXAMPLES = 256
_REVIEWS = 10  # In a run, but no closer than 50 steps and no further than 1,000 apart.


@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainSettings(RunSettings):
    steps: int | None = None
    # Attention is quadratic, so the paper trains only the last 10% of its steps at length 512.
    long_length: int = 512
    long_share: float = 0.0
    held_out: float = HELD_OUT_SHARE

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps is None:
            raise InputError("The number of steps is not given. Pass --steps N, or a --recipe that has one.")
        check_range("steps", self.steps, 1)
        check_range("long_share", self.long_share, 0, 1)
        check_range("held_out", self.held_out, 0, 0.5)


def pretrain(corpus: Any, output: storage.PathLike, **options: Any) -> None:
    """Starts from `model`, or else from `config` and `vocab`. Other options are fields of the two settings."""
    settings, options = PretrainSettings.from_recipe("pretrain", options)
    strategy = settings.make_strategy()
    start = _starting_point(*(options.pop(name, None) for name in ("model", "config", "vocab", "lowercase")))
    reading = {name: options.pop(name) for name in ("layout", "encoding") if name in options}
    examples = ExampleSettings.for_model(start.vocabulary, start.config.max_length, options)
    steps, tokenizer = settings.steps or 1, Tokenizer(start.vocabulary)
    lengths = {steps - round(steps * settings.long_share): examples.max_length}
    lengths.setdefault(steps, settings.long_length)
    for length in lengths.values():
        check_range(f"The length for {start.source}", length, 8, start.config.max_length)

    with run_folder.opened(output, is_chief(strategy)) as folder:
        prepared = prepare(corpus, tokenizer, examples.whole_words, **reading)
        train, held_out = prepared.split(settings.held_out)
        phases = [
            Phase(
                end,
                Batches(
                    train,
                    start.vocabulary,
                    dataclasses.replace(examples, max_length=length),
                    settings.batch_size,
                    settings.seed,
                ),
            )
            for end, length in lengths.items()
        ]
        identity = settings.identity() | dataclasses.asdict(examples) | {"model": start.source} | start.config.to_dict()
        folder.claim(identity | {"corpus or vocabulary": prepared.folder.name})

        fixed = Batches(held_out or train, start.vocabulary, examples, evaluation.BATCH_SIZE, settings.seed)
        log.info("Holding out %d documents.", held_out.documents if held_out else 0)
        with settings.building(strategy):
            model = (
                BertPretrainer.from_checkpoint(start) if start.weights else BertPretrainer(BertEncoder(start.config))
            )
        trainer = Trainer(model, settings, phases, folder, settings.rate_or(0.0))
        trainer.board.hyperparameters(identity)
        scored = evaluation.sample(fixed, min(_HELD_OUT_EXAMPLES, fixed.examples_per_epoch)) if held_out else []
        monitor = Monitor(model, start.vocabulary, trainer.board, scored, fixed(0))
        if not trainer.step:
            monitor(0)
        trainer.run(monitor, min(max(steps // _REVIEWS, 50), 1000))
        if folder.is_chief:
            trainer.board.projector(model.encoder.embeddings.tokens.embeddings.numpy(), start.vocabulary.tokens)
            model.save_pretrained(output, tokenizer)
            log.info("To see the run: tensorboard --logdir %s", folder.logs)


def _starting_point(model: str | None, config: str | None, vocab: str | None, lowercase: bool | None) -> Checkpoint:
    """A checkpoint, which has no weights if the run starts from scratch."""
    if model is not None and config is None and vocab is None:
        return formats.read(model, lowercase)
    if model is not None or config is None:
        raise InputError("Pass either --model, to continue a checkpoint, or --config and maybe --vocab, to start anew.")
    shape = _read_config(Path(config)) if Path(config).suffix == ".json" else BertConfig.from_name(config)
    if vocab is None:
        vocab = official_configs.vocabulary_of_size(shape.vocab_size)
        if vocab is None:
            raise InputError(f"{config} has no published vocabulary. Pass --vocab; `bert-keras vocab` learns one.")
        log.info("Taking the vocabulary of %s. Pass --vocab for another.", vocab)
    vocabulary = formats.read_vocabulary(vocab, lowercase)
    return Checkpoint(config, dataclasses.replace(shape, vocab_size=len(vocabulary.tokens)), vocabulary, {})


def _read_config(path: Path) -> BertConfig:
    """No weights come with it, so nothing else would show that a field is misspelt."""
    fields = storage.read_json(path)
    config = BertConfig.from_dict(fields)
    if unknown := sorted(fields.keys() - config.to_dict().keys()):
        log.warning("%s: %s are passed over. The fields are %s.", path, listing(unknown), listing(config.to_dict(), 20))
    return config
