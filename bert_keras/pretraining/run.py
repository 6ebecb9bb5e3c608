"""A whole pretraining run, from scratch or from a checkpoint."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bert_keras import official_configs
from bert_keras.checkpoints import formats, hub_names, native
from bert_keras.checkpoints.record import Checkpoint
from bert_keras.config import BertConfig
from bert_keras.errors import InputError, check_range, listing
from bert_keras.modeling.encoder import BertEncoder
from bert_keras.pretraining import evaluation
from bert_keras.pretraining.dataset import HELD_OUT_SHARE, Examples, ExampleSettings
from bert_keras.pretraining.model import BertPretrainer, check_pretrainable
from bert_keras.pretraining.monitor import Monitor
from bert_keras.settings.options import Corpus, CorpusOptions, PretrainOptions
from bert_keras.settings.validation import check_names, take
from bert_keras.system import remote, storage
from bert_keras.system.reporting import log
from bert_keras.text.tokenizer import Tokenizer
from bert_keras.training import folder, history
from bert_keras.training.run import Callbacks, Run, Stage
from bert_keras.training.settings import RunSettings, with_recipe
from bert_keras.training.trainer import Batch, Phase

_HELD_OUT_EXAMPLES = 256
_VALIDATIONS = 10  # A run validates this many times, but at intervals of 50 to 1,000 steps.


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


def pretrain(
    corpus: Corpus,
    model: Any,
    config: Any,
    output: storage.PathLike,
    callbacks: Callbacks,
    options: Mapping[str, Any],
) -> BertPretrainer:
    check_names(options, PretrainOptions, ["steps"])
    rest = with_recipe("pretrain", {**options, "recipe": options.get("recipe") or "default"})
    settings, decided = PretrainSettings(**take(rest, PretrainSettings)), folder.decisions(output)
    run = Run(settings, output, callbacks)
    start = _starting_point(
        model and hub_names.located(model, rest),
        config,
        rest.pop("vocab", None),
        rest.pop("lowercase", decided.get("lowercase")),
        may_lowercase=not decided.get("keeps_casing"),
    )
    check_pretrainable(start.config)
    if not start.weights and (settings.lora_rank or settings.freeze_layers is not None):
        raise InputError("lora_rank and freeze_layers keep trained weights. Leave them out, or pass --model.")
    start, reading = settings.resize(start), take(rest, CorpusOptions)
    examples = ExampleSettings.for_model(start.vocabulary, start.config.max_length, rest)
    lengths = _lengths_of_phases(settings, examples, start)

    with run.opened():
        source = Examples(corpus, Tokenizer(start.vocabulary), examples, settings.held_out, **reading)
        if source.length and (settings.long_share or source.length > start.config.max_length):
            raise InputError(f"The TFRecords have {source.length} tokens each. Use one phase, and a model that long.")
        batches = {
            end: source.batches(
                source.train, dataclasses.replace(examples, max_length=length), settings.batch_size, settings.seed
            )
            for end, length in lengths.items()
        }
        fixed = source.batches(source.held_out or source.train, examples, evaluation.BATCH_SIZE, settings.seed)
        _show_example(fixed(0), start)
        if run.claim(_identity(settings, examples, start, source), decided=["lowercase"]):
            return BertPretrainer.from_pretrained(run.folder.path, objective=examples.objective)

        pretrainer = _built(run, start, examples.objective)
        held_out_size = fixed.examples_per_epoch if source.held_out else 0
        scored = evaluation.sample(fixed, min(_HELD_OUT_EXAMPLES, held_out_size))
        monitor, steps = Monitor(pretrainer, start.vocabulary, scored, fixed(0), run.folder.tensorboard), max(lengths)
        stage = Stage(
            model=pretrainer,
            settings=settings,
            phases=[Phase(end, batch) for end, batch in batches.items()],
            validate=monitor,
            validate_every=min(max(steps // _VALIDATIONS, 50), 1000),
            validates_first=True,
        )
        run.train(stage, callbacks)

        if run.keeps_files:
            call = {"corpus": corpus, "model": model, "config": config, **options, "output": output}
            sizes = {"train": batches[steps].examples_per_epoch, "eval": held_out_size}
            made = {
                "command": history.command_line("pretrain", call),
                "data": {name: {"source": "the corpus", "examples": count} for name, count in sizes.items()},
                "scores": monitor.scores,
                "training": settings.identity() | dataclasses.asdict(examples),
            }
            _save(run, pretrainer, start, made)
            run.finish({"corpus": history.name_of(corpus)}, monitor.scores)
        return pretrainer


def _lengths_of_phases(settings: PretrainSettings, examples: ExampleSettings, start: Checkpoint) -> dict[int, int]:
    """Returns the length of each phase's examples, by the step at which that phase ends."""
    steps = settings.steps or 1
    lengths = {steps - round(steps * settings.long_share): examples.max_length}
    lengths.setdefault(steps, settings.long_length)
    for length in lengths.values():
        check_range(f"The length for {start.source}", length, 8, start.config.max_length)
    return lengths


def _show_example(batch: Batch, start: Checkpoint) -> None:
    inputs, _ = batch
    tokens = [start.vocabulary.tokens[i] for i in inputs["token_ids"][0, : inputs["padding_mask"][0].sum()]]
    log.info("An example: %s", " ".join(tokens[:64]))


def _identity(
    settings: PretrainSettings, examples: ExampleSettings, start: Checkpoint, source: Examples
) -> dict[str, Any]:
    """Returns all that decides the result, which a resumed run must match."""
    sources = {
        "model": start.source,
        "corpus or vocabulary": source.name,
        "lowercase": start.vocabulary.lowercase,
        "starting weights' checksum": start.checksum(),
    }
    return settings.identity() | dataclasses.asdict(examples) | {"dictionary": None} | start.config.to_dict() | sources


def _built(run: Run, start: Checkpoint, objective: str) -> BertPretrainer:
    with run.building():
        if start.weights:
            pretrainer = BertPretrainer.from_checkpoint(start, objective=objective)
        else:
            pretrainer = BertPretrainer(BertEncoder(start.config), objective=objective)
        run.settings.freeze(pretrainer.encoder)
    return pretrainer


def _save(run: Run, pretrainer: BertPretrainer, start: Checkpoint, made: dict[str, Any]) -> None:
    run.folder.tensorboard.projector(pretrainer.encoder.embeddings.tokens.embeddings.numpy(), start.vocabulary.tokens)
    trained = dataclasses.replace(start, weights=pretrainer.named_weights(), task=None, settings={})
    described = history.origin(start) | made | {"checksum": trained.checksum()}
    native.write(dataclasses.replace(trained, history=described), run.folder.path)
    log.info("The model is in %s.", run.folder.path)


def _starting_point(
    model: Any, config: Any, vocab: str | None, lowercase: bool | None, may_lowercase: bool
) -> Checkpoint:
    """Returns the checkpoint to start from, which has no weights if the run starts from scratch."""
    if model is not None and config is None and vocab is None:
        return formats.read(model, lowercase, may_lowercase)
    if model is not None or config is None:
        raise InputError("Pass either --model, to continue a checkpoint, or --config and maybe --vocab, to start anew.")
    if isinstance(config, BertConfig):
        shape, config = config, "The config"
    else:
        shape = _read_config(remote.fetched(config)) if Path(config).suffix == ".json" else BertConfig.from_name(config)
    if vocab is None:
        check_pretrainable(shape)
        vocab = official_configs.vocabulary_of_size(shape.vocab_size)
        if vocab is None:
            raise InputError(f"{config} has no published vocabulary. Pass --vocab; `bert-keras vocab` learns one.")
        log.info("Taking the vocabulary of %s. Pass --vocab for another.", vocab)
    vocabulary = formats.read_vocabulary(vocab, lowercase, may_lowercase)
    return Checkpoint(str(config), dataclasses.replace(shape, vocab_size=len(vocabulary.tokens)), vocabulary, {})


def _read_config(path: Path) -> BertConfig:
    """Reads a config file, and warns of unknown fields. No weights come with it to show that one is misspelt."""
    fields = storage.read_json(path)
    config = BertConfig.from_dict(fields)
    if unknown := sorted(fields.keys() - config.to_dict().keys()):
        log.warning("%s: %s are ignored. The fields are %s.", path, listing(unknown), listing(config.to_dict(), 20))
    return config
