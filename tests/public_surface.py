"""What programs may rely on. An entry here may be added to, and never changed or removed."""

CALLS = {
    "load": "model, task=None, *, lowercase=None, **settings",
    "finetune": "task, model, train, eval=None, output=None, **options",
    "pretrain": "corpus, output, *, model=None, config=None, steps=None, **options",
    "distill": "teacher, student, data=None, eval=None, output=None, **options",
    "review": "task, model, data, output=None, **options",
    "suggest": "task, model, data, labelled=None, count=100, output=None, **options",
    "create_optimizer": "learning_rate=0.0001, steps=10000, *, warmup=0.1, weight_decay=0.01, bias_correction=True",
    "pretraining_dataset": (
        "corpus, tokenizer, *, batch_size=32, seed=0, split='all', layout='auto', encoding=None, **settings"
    ),
    "export.saved_model": "pipeline, output, *, quantize='none', data=None, **options",
    "export.tflite": (
        "pipeline, output, *, quantize='none', inputs=None, fixed_length=None, max_bytes=None, data=None, **options"
    ),
    "export.mediapipe": "pipeline, output, *, quantize='none', fixed_length=None, data=None, **options",
    "export.checkpoint": "pipeline, output, format='huggingface'",
    "beam.ModelHandler.__init__": "self, model, **options",
    "export.word2vec": "pipeline, output",
    "Index.__init__": "self, folder, top_k=10, reranker=None, exact=False",
    "Index.build": "embedder, data, output, **options",
    "Index.add": "self, data, **options",
    "Index.remove": "self, ids",
    "Index.search": "self, queries, top_k=None, reranker=None",
    "Pipeline.embed": "self, texts, kind=None, batch_size=None",
    "BertConfig.from_name": "name, **changes",
    "BertEncoder.__init__": (
        "self, config, *, output_hidden_states=False, output_attentions=False, unpadded=True, **options"
    ),
    "BertEncoder.from_pretrained": "model, **options",
    "BertEncoder.to_kerashub": "self",
    "BertPretrainer.__init__": "self, encoder, **options",
    "BertPretrainer.from_pretrained": "model, **options",
    "BertPretrainer.compile": "self, optimizer='adamw', *, accumulation_steps=1, **options",
    "BertPretrainer.save_pretrained": "self, folder, tokenizer",
    "Tokenizer.from_pretrained": "model, lowercase=None",
    "Tokenizer.__call__": "self, text, text_pair=None, max_length=128, pad=False",
    "Tokenizer.tokenize": "self, texts",
    "Pipeline.create": "task, model, *, lowercase=None, **settings",
    "Pipeline.predict": "self, inputs, **options",
    "Pipeline.stream": "self, data, batch_size=None, **options",
    "Pipeline.evaluate": "self, data, per_label=False, batch_size=None, **options",
    "Pipeline.dataset": "self, data, batch_size=32, seed=0, **options",
    "Pipeline.write_predictions": "self, data, output, batch_size=None, *, explain=False, **options",
    "TensorBoard.__init__": "self, log_dir, validation_data=None, labels=()",
    "Pipeline.save": "self, folder",
    "BertEncoder.enable_lora": "self, rank=8, alpha=None",
    "layers.CRF.__init__": "self, tags, **options",
    "layers.Pooling.__init__": "self, pooling='mean', **options",
    "layers.LayerMix.__init__": "self, **options",
    "Column": "field, names, kind='text', flag=None, required=True, is_target=False",
    "Predictor.evaluate": ("self, data, per_label=False, batch_size=None, *, errors=None, against=None, **options"),
    "BertEncoder.save_pretrained": "self, folder, tokenizer",
    "Task.head": "self, config",
    "Task.targets": "self, example",
    "Task.loss": "self, outputs, features, targets",
    "Task.decode": "self, outputs, features",
    "Task.evaluate": "self, examples, predict",
}
CONFIG = """vocab_size hidden_size num_hidden_layers num_attention_heads intermediate_size hidden_act
    hidden_dropout_prob attention_probs_dropout_prob max_position_embeddings type_vocab_size initializer_range
    layer_norm_eps embedding_size share_layers position_offset pooler_act model_type classifier_pooling
    tie_word_embeddings local_attention global_attn_every_n_layers global_rope_theta local_rope_theta"""

_READING = """text_column pair_column label_column negative_column encoding separator decimal_mark label_separator
    inclusive_ends first_choice"""
_TRAINING = """recipe learning_rate batch_size accumulation_steps warmup weight_decay bias_correction seed precision
    strategy checkpoint_every profile lora_rank freeze_layers add_tokens max_position_embeddings"""
_SETTINGS = """lowercase max_length labels threshold pairs windows max_windows
    crf by_character max_entities stride max_question_length max_answer_length n_best no_answer_threshold pooling
    layers normalize top_k max_masks relation_labels max_relations max_new_tokens num_beams length_penalty
    min_new_tokens template multi_label
    no_repeat_ngram_size top_p sampling_seed activation prompt query_prompt document_prompt"""
_OF_A_TASK = f"task revision subfolder class_weights abstain_below exit_threshold layer_mix {_READING} {_SETTINGS}"
FLAGS = {
    "demo": "output",
    "inspect": f"task data model labels layout {_READING}",
    "vocab": "corpus size output lowercase encoding",
    "prepare": """corpus model output workers layout encoding lowercase whole_words dictionary add_tokens revision
        subfolder""",
    "pretrain": f"""corpus output model config vocab steps layout encoding lowercase max_length mask_rate whole_words
        revision subfolder dictionary objective sentence_task long_length long_share held_out {_TRAINING}""",
    "finetune": f"""model train eval output epochs best_epoch early_exit accuracy_budget eval_share patience calibrate
        abstain mine_negatives decoder_layers unlabelled keep_layers {_TRAINING} {_OF_A_TASK}""",
    "review": f"task model data output labels lowercase max_length revision subfolder {_READING}",
    "suggest": f"task model data output labelled count labels lowercase max_length revision subfolder {_READING}",
    "distill": f"""teacher student student_layers prune data eval output epochs best_epoch temperature label_weight
        eval_share patience calibrate
        task {_TRAINING} {_READING} {_SETTINGS}""",
    "evaluate": f"""model data errors against per_label batch_size examples seed layout mask_rate whole_words
        sentence_task objective dictionary quantize reranker exact keyword_weight where {_OF_A_TASK}""",
    "predict": f"model data output explain batch_size quantize reranker exact keyword_weight where {_OF_A_TASK}",
    "serve": f"model host port threads quantize reranker exact keyword_weight where {_OF_A_TASK.replace(_READING, '')}",
    "index": """model data output confirm text_column separator encoding task revision subfolder lowercase max_length
        pooling layers normalize prompt query_prompt document_prompt""",
    "tokenize": "model data lowercase text_column encoding separator",
    "export": "model format output quantize inputs fixed_length max_bytes data keyword_weight returns trim_vocabulary "
    + _OF_A_TASK,
}

# By task: the inputs of each signature that takes raw text, and the outputs that they share.
_ONE_OR_TWO = {"serving_default": "text", "pairs": "text text_pair"}
_CLASS = "label label_id score scores"
_ENTITIES = "entity_text entity_label entity_label_id entity_start entity_end entity_score num_entities"
SIGNATURES = {
    "classification": (_ONE_OR_TWO, _CLASS),
    "next_sentence": ({"serving_default": "text text_pair"}, _CLASS),
    "multilabel": (_ONE_OR_TWO, "labels label_ids num_labels scores"),
    "regression": (_ONE_OR_TWO, "value"),
    "multiple_choice": ({"serving_default": "text choices"}, "choice score scores num_choices"),
    "tagging": (
        {"serving_default": "text", "words": "words"},
        _ENTITIES,
    ),
    "question_answering": (
        {"serving_default": "question context"},
        """answer start end score no_answer_margin candidate_answer candidate_start candidate_end candidate_score
        num_candidates""",
    ),
    "spans": ({"serving_default": "text", "words": "words"}, _ENTITIES),
    "relations": (
        {"serving_default": "text", "words": "words"},
        f"""{_ENTITIES} relation_label relation_label_id relation_score relation_subject relation_object num_relations
        subject_text subject_start subject_end object_text object_start object_end""",
    ),
    "generation": ({"serving_default": "text"}, "output score"),
    "toy_task": ({"serving_default": "text"}, "count"),
    "embedding": ({"serving_default": "text"}, "embedding"),
    "fill_mask": ({"serving_default": "text"}, "mask_token mask_token_id mask_score num_masks"),
}
_IDS = {"token_ids", "segment_ids", "padding_mask"}


def check_signatures(saved_model, task):
    forms, outputs = SIGNATURES[task.name]
    if forms is _ONE_OR_TWO and (task.pairs or task.windows):
        forms = {"serving_default": "text text_pair", "single": "text"} if task.pairs else {"serving_default": "text"}
    for name, inputs in forms.items():
        assert set(saved_model.signatures[name].structured_input_signature[1]) == set(inputs.split())
        assert set(saved_model.signatures[name].structured_outputs) >= {*outputs.split(), "truncated"}
    assert set(saved_model.signatures["token_ids"].structured_input_signature[1]) == _IDS
    assert set(saved_model.signatures["tokenize"].structured_outputs) >= _IDS | {
        "token_start",
        "token_end",
        "num_tokens",
    }
