"""Every option, with its type and its meaning. Python's keywords, the flags and the reference page come from here."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, TypedDict

from bert_keras.system.storage import PathLike

Data = PathLike | Iterable[Any]  # A file, a DataFrame, an unbatched dataset, or a list of dicts, strings or tuples.
Corpus = PathLike | Iterable[PathLike]  # Files, folders or globs, or texts.


class EncodingOption(TypedDict, total=False):
    encoding: Annotated[str, "The file's encoding, such as gb18030 or big5, where it cannot be detected."]


class CasingOption(TypedDict, total=False):
    lowercase: Annotated[bool, "Lower-case text and strip accents, or with --nolowercase keep both."]


class HubOptions(TypedDict, total=False):
    revision: Annotated[str, "A branch, tag or commit of a hub model. Any model's name may end in @REVISION instead."]
    subfolder: Annotated[str, "Where the model lies in its repository or folder. A name may end in #SUBFOLDER instead."]


class LengthOption(TypedDict, total=False):
    max_length: Annotated[int, "Tokens in one row of the encoder."]


class ReadOptions(EncodingOption, total=False):
    """How a data file is read."""

    text_column: Annotated[str | int, "The text's column: a name, or a position from 1."]
    pair_column: Annotated[str | int, "The second text's column, or none."]
    negative_column: Annotated[str | int, "For an embedder or a reranker: the column of wrong answers, or none."]
    label_column: Annotated[
        str | int, "The label's column; for multilabel, also several, as in a,b,c; for pairs, none."
    ]
    separator: Annotated[str, "A table's delimiter: any characters, tab, or first_space for a label before a text."]
    decimal_mark: Annotated[str, "point or comma, for a column of numbers such as 1,200 that does not show which."]
    label_separator: Annotated[str, "The characters that stand between labels in a cell; or space, or none."]
    inclusive_ends: Annotated[bool, "An entity's end is its last character; --noinclusive_ends: one past it."]
    first_choice: Annotated[int, "The number by which the labels name the first choice: 0 or 1."]


class BatchOptions(ReadOptions, total=False):
    batch_size: Annotated[int, "Examples in a batch, over all devices. Default in training: 32, or the plan's."]


class PredictOptions(BatchOptions, total=False):
    explain: Annotated[bool, "Give each word's share in a classification or a regression."]


class TaskOptions(LengthOption, total=False):
    """The settings of tasks, which are saved with the model."""

    labels: Annotated[Sequence[str], "The labels in id order. As a flag: separated by commas, or a file of them."]
    class_weights: Annotated[str | Mapping[str, float], "balanced, or a weight for each label, as in spam=3,ham=1."]
    threshold: Annotated[float, "The score from which a label, a span or a relation is chosen. Default: 0.5."]
    abstain_below: Annotated[float, "The score below which a classifier's answer is `abstained`. --abstain chooses it."]
    pairs: Annotated[bool, "Make the default signature take two texts."]
    windows: Annotated[bool, "Read a long text whole, and pool over its windows."]
    max_windows: Annotated[int, "The most windows for one text. Default: enough for 10,240 tokens."]
    exit_threshold: Annotated[float, "The normalized entropy at which a text exits early: 0 (never) to 1 (at once)."]
    layer_mix: Annotated[bool, "Freeze the encoder, and learn a mix of its layers."]
    crf: Annotated[bool, "Tag with a conditional random field."]
    by_character: Annotated[bool, "Tag raw text by character. Default: as in the training data."]
    max_entities: Annotated[int, "The most entities in one text. Default: 2048."]
    relation_labels: Annotated[Sequence[str], "The labels of relations in id order, given as labels are."]
    max_relations: Annotated[int, "The most relations in one text. Default: 1024."]
    stride: Annotated[int, "Tokens between the windows of a context. Default: 128."]
    max_question_length: Annotated[int, "In tokens. Default: 64."]
    max_answer_length: Annotated[int, "In tokens. Default: 30."]
    n_best: Annotated[int, "Candidate answers to give. Default: 5."]
    no_answer_threshold: Annotated[float, "Give no answer where no_answer_margin is above this."]
    pooling: Annotated[str, "cls, mean or max."]
    layers: Annotated[Sequence[int], "The layers to pool, as in --layers=-2,-1. 0 is the embeddings."]
    normalize: Annotated[bool, "Scale embeddings to length 1."]
    top_k: Annotated[int, "How many to give: tokens for a mask (5), or hits (10). In generation, to sample from."]
    max_masks: Annotated[int, "The most masks in one text. Default: 32."]
    max_new_tokens: Annotated[int, "The most tokens to generate. Default: a quarter of --max_length, up to 64."]
    min_new_tokens: Annotated[int, "An output does not end before it has this many tokens."]
    num_beams: Annotated[int, "The width of the beam search. Default: 1, which is greedy."]
    length_penalty: Annotated[float, "A beam's log probability is divided by its length to this power. Default: 1."]
    no_repeat_ngram_size: Annotated[int, "No run of this many tokens is generated twice."]
    top_p: Annotated[float, "Sample from the likeliest tokens that have this probability together."]
    sampling_seed: Annotated[int, "With the text, it decides what is sampled. Default: 0."]
    template: Annotated[str, "For zero_shot: the sentence that a label is put in. Default: This example is {}."]
    multi_label: Annotated[bool, "For zero_shot: score each label by itself, so that several or none may fit."]
    activation: Annotated[str, "What a regression's value goes through: linear, sigmoid or tanh."]
    prompt: Annotated[str, "What an embedder puts before every text that is neither a query nor a document."]
    query_prompt: Annotated[str, "What an embedder puts before a query."]
    document_prompt: Annotated[str, "What an embedder puts before a document."]


class ResizeOptions(TypedDict, total=False):
    add_tokens: Annotated[Sequence[str], "Words that become one token each. As a flag: a file with one on each line."]
    max_position_embeddings: Annotated[int, "Extend the position table, so that --max_length can be longer."]


class DecoderOption(TypedDict, total=False):
    decoder_layers: Annotated[
        int, "For generation: add a decoder of this many blocks, which start as the encoder's own."
    ]


class CreateOptions(TaskOptions, ResizeOptions, DecoderOption, HubOptions):
    pass


class TrainingOptions(CasingOption, HubOptions, ResizeOptions, total=False):
    """What every training run takes."""

    recipe: Annotated[str, "Fixed settings in place of a plan, from official_configs/recipes.json."]
    learning_rate: Annotated[float, "The peak learning rate."]
    accumulation_steps: Annotated[int, "Run each batch in this many parts, to save memory."]
    warmup: Annotated[float, "The share of steps over which the rate rises. Default: 0.1."]
    weight_decay: Annotated[float, "The decay of kernels and tables. Default: 0.01."]
    bias_correction: Annotated[bool, "--nobias_correction gives Google's form of Adam."]
    seed: Annotated[int, "Decides new weights, the order of examples, masks and dropout. Default: 0."]
    precision: Annotated[str, "float32, float16 or bfloat16."]
    strategy: Annotated[str, "default, mirrored or multi_worker (from TF_CONFIG). TPUs are not supported."]
    checkpoint_every: Annotated[int, "Steps between checkpoints. Default: 1000."]
    lora_rank: Annotated[int, "Freeze the encoder, and train updates of this rank (LoRA). They are merged on saving."]
    freeze_layers: Annotated[int, "Freeze the embeddings and this many of the lowest blocks."]
    profile: Annotated[bool, "Record five steps for TensorBoard's profiler."]


class _SupervisedOptions(TrainingOptions, BatchOptions, TaskOptions, total=False):
    epochs: Annotated[float, "The most passes over the training data. Default: the plan's."]
    best_epoch: Annotated[bool, "--nobest_epoch keeps the last epoch, not the best on --eval."]
    eval_share: Annotated[float, "Score on this share of the training data, and learn it last. 0 holds none out."]
    patience: Annotated[int, "Stop after this many epochs without a better score. Default: the plan stops by itself."]
    calibrate: Annotated[bool, "Fit the scores' temperature on held-out rows."]


class FinetuneOptions(_SupervisedOptions, DecoderOption, total=False):
    abstain: Annotated[
        float, "For a classifier: mark an answer `abstained` if this share of held-out texts score less."
    ]
    unlabelled: Annotated[Data, "For classification and multilabel: texts with no labels, to learn from too."]
    keep_layers: Annotated[Sequence[int], "Train only these of the model's blocks, from 1, and drop the rest: 1,2,3."]
    mine_negatives: Annotated[int, "For an embedder or a reranker: add this many of its own near misses to each pair."]
    early_exit: Annotated[bool, "Add a classifier after each block. For a fine-tuned model, --train needs no labels."]
    accuracy_budget: Annotated[float, "The accuracy that early exit may lose on --eval. Default: 0.005."]


class LabellingOptions(ReadOptions, HubOptions, CasingOption, LengthOption, total=False):
    labels: Sequence[str]


NOT_FOR_DISTILLATION = ("layer_mix", "class_weights", "exit_threshold", "abstain_below", "revision", "subfolder")


class DistillOptions(_SupervisedOptions, total=False):
    task: Any  # As for `load`.
    student_layers: Annotated[Sequence[int], "The student's blocks to keep, from 1, as in --student_layers 2,4,6."]
    prune: Annotated[float, "Take this share of the student's attention heads and feed-forward units out, as in 0.5."]
    temperature: Annotated[float, "How much the teacher's probabilities are softened. Default: 2."]
    label_weight: Annotated[float, "A label's share in its example's target, beside the teacher's. Default: 0.5."]


class ObjectiveOptions(LengthOption, total=False):
    """How pretraining examples are made."""

    objective: Annotated[str, "masked (BERT, the default), sampled (a faster estimate of it) or replaced (ELECTRA)."]
    mask_rate: Annotated[float, "The share of tokens to predict. Default: 0.15."]
    whole_words: Annotated[bool, "Mask whole words. Chinese needs the [chinese] extra."]
    dictionary: Annotated[PathLike, "A file of terms, one on each line, to mask whole. It implies --whole_words."]
    sentence_task: Annotated[str, "next (BERT), order (ALBERT) or none (RoBERTa). Default: the family's."]


class CorpusOptions(EncodingOption, total=False):
    layout: Annotated[
        str, "What separates documents: blank_lines, end_of_text, file, line, wikitext or wikiextractor. Default: auto."
    ]


class PretrainOptions(TrainingOptions, ObjectiveOptions, CorpusOptions, total=False):
    batch_size: int
    vocab: Annotated[PathLike, "A vocab.txt, which sets the config's vocabulary size."]
    long_length: Annotated[int, "The length of the second phase. Default: 512."]
    long_share: Annotated[float, "The share of steps in the second phase. Default: 0."]
    held_out: Annotated[float, "The share of documents held out. Default: 0.02."]


class SearchOptions(TypedDict, total=False):
    top_k: int
    reranker: Annotated[PathLike, "For an index: a cross-encoder that scores the best hits again."]
    exact: Annotated[bool, "For an index: compare with every vector, even past 200,000 of them."]
    keyword_weight: Annotated[float, "For an index: the keywords' share in a score, from 0 to 1. Default: by query."]
    where: Annotated[
        Mapping[str, Any],
        "For an index: a condition on each hit, as in team=billing or 'year>=2022'. It may be repeated.",
    ]
    returns: Annotated[Sequence[str], "For an index's export: text, or columns, that each hit has, as in text,url."]


class LoadOptions(TaskOptions, HubOptions, SearchOptions, ObjectiveOptions, total=False):
    early_exit: bool
    quantize: Annotated[
        str, "none or int8; also bfloat16 for a SavedModel, predict and evaluate, or float16 for TFLite."
    ]


class KerasOptions(TypedDict, total=False):
    name: str
    trainable: bool
    dtype: Any
