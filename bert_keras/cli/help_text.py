"""A command's flags for --help, in groups. The few that most people need come first."""

import textwrap
from collections.abc import Sequence

from bert_keras.cli.flags import FLAGS, READING

_COMMON, _OTHER = "Often used", "Other"
_GROUPS = {
    _COMMON: """task model student data eval output config vocab steps epochs labels max_length quantize host port
        errors workers labelled count unlabelled""",
    "Training": """learning_rate batch_size recipe warmup weight_decay bias_correction seed lora_rank freeze_layers
        layer_mix mine_negatives decoder_layers class_weights""",
    "Scoring": "eval_share patience best_epoch calibrate abstain per_label against explain examples held_out",
    "Making the model smaller or faster": """keep_layers student_layers prune temperature label_weight early_exit
        accuracy_budget exit_threshold trim_vocabulary""",
    "Devices and checkpoints": "precision strategy accumulation_steps checkpoint_every profile threads",
    "Reading the data": " ".join([*READING, "layout"]),
    "The model's files and vocabulary": "revision subfolder lowercase add_tokens max_position_embeddings",
    "Pretraining": "objective mask_rate whole_words dictionary sentence_task long_length long_share",
    "TFLite": "inputs fixed_length max_bytes",
    "Classification and regression": """pairs windows max_windows threshold abstain_below activation template
        multi_label""",
    "Entities and relations": "crf by_character max_entities relation_labels max_relations",
    "Question answering": "stride max_question_length max_answer_length n_best no_answer_threshold",
    "Embeddings and search": """pooling layers normalize prompt query_prompt document_prompt reranker exact
        keyword_weight where returns confirm""",
    "Generation and masks": """max_new_tokens min_new_tokens num_beams length_penalty no_repeat_ngram_size top_k top_p
        sampling_seed max_masks""",
}
_WIDTH = 110
_INDENT = " " * (max(map(len, FLAGS)) + len("  --  "))


def of_flags(required: Sequence[str], optional: Sequence[str]) -> str:
    groups = {"Required": list(required)}
    groups |= {title: [name for name in names.split() if name in optional] for title, names in _GROUPS.items()}
    grouped = {name for names in groups.values() for name in names}
    groups[_OTHER] = [name for name in optional if name not in grouped]
    return "\n\n".join("\n".join([f"{title}:", *map(_described, names)]) for title, names in groups.items() if names)


def _described(name: str) -> str:
    start = f"  --{name}".ljust(len(_INDENT))
    return textwrap.fill(FLAGS[name][1], _WIDTH, initial_indent=start, subsequent_indent=_INDENT)
