"""XLM-RoBERTa (Conneau et al. 2020): RoBERTa with a SentencePiece vocabulary for 100 languages."""

from bert_keras.families.roberta import Roberta


class XlmRoberta(Roberta):
    model_type = "xlm-roberta"
    class_prefix = "XLMRoberta"

    algorithm = "sentencepiece"
    vocabulary_file = "sentencepiece.bpe.model"
    tokenizer_class = "XLMRobertaTokenizer"

    def tokens_of(self, pieces: list[str]) -> list[str]:
        # fairseq put its own four special tokens in the place of SentencePiece's three.
        return ["<s>", "<pad>", "</s>", "<unk>", *pieces[3:], "<mask>"]

    def pieces_of(self, tokens: list[str]) -> list[str]:
        return ["<unk>", "<s>", "</s>", *tokens[4:-1]]
