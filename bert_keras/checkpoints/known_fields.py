"""A field of another library's checkpoint is obeyed, or is known to change no answer, or is refused by its name.

These lists hold the second kind, and the readers name the first. `scripts/check_known_fields.py` compares both with
the other libraries' source, so that a field which they add is found there and not by a user.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any

from bert_keras.errors import InputError, quote

# These only record where a file came from, or matter only in training.
_NEVER_MATTERS = re.compile(r"_.*|.*(dropout|pdrop|layerdrop|_version|_file|_path|_prob)|output_.*")

IN_CONFIG = frozenset(
    """architectures model_type id2label label2id problem_type num_labels bert_keras sentence_transformers
    sbert_ce_default_activation_function tokenizer_class dtype torch_dtype return_dict torchscript use_bfloat16
    tf_legacy_loss use_cache chunk_size_feed_forward gradient_checkpointing finetuning_task task_specific_params prefix
    attn_implementation bos_token_id eos_token_id eos_token_ids pad_token_id sep_token_id cls_token_id mask_token_id
    unk_token_id tie_weights_ directionality pooler_fc_size pooler_num_attention_heads pooler_num_fc_layers
    pooler_size_per_head pooler_type language name model_name cell transformers.js_config""".split()  # noqa: SIM905
)
IN_TOKENIZER_CONFIG = frozenset(
    """tokenizer_class backend is_local local_files_only from_slow legacy name processor_class use_fast cache_dir
    model_max_length max_len max_length truncation truncation_strategy stride padding padding_side pad_to_multiple_of
    pad_token_type_id model_input_names init_inputs clean_up_tokenization_spaces errors trim_offsets vocab_type
    bos_token eos_token additional_special_tokens extra_special_tokens model_specific_special_tokens
    split_special_tokens chat_template verbose unk_id""".split()  # noqa: SIM905
)
IN_GENERATION_CONFIG = frozenset(
    """bos_token_id pad_token_id use_cache cache_implementation cache_config max_cache_len max_time low_memory
    compile_config disable_compile continuous_batching_config prefill_chunk_size return_dict_in_generate
    num_return_sequences remove_invalid_values is_assistant num_assistant_tokens num_assistant_tokens_schedule
    assistant_confidence_threshold assistant_early_exit assistant_lookbehind target_lookbehind prompt_lookup_num_tokens
    max_matching_ngram_size speculation_type use_mtp""".split()  # noqa: SIM905
)


def check(stored: Mapping[str, Any], known: Collection[str], where: object) -> None:
    """Refuses a field that is set, and that is neither `known` nor of a kind that never matters."""
    for name, value in stored.items():
        if value not in (None, {}, []) and not is_known(name, known):
            raise InputError(
                f"{where} has {name} = {quote(value)}, which bert-keras does not know, and which may change the "
                "answers. If you are sure that it does not, copy the model's folder and delete that field."
            )


def is_known(name: str, known: Collection[str]) -> bool:
    return name in known or bool(_NEVER_MATTERS.fullmatch(name))
