"""Chinese named entities, from files of a character and its tag a line to a TFLite file that takes raw text.

python chinese_ner.py google-bert/bert-base-chinese train.bmes dev.bmes runs/ner "张三在北京大学工作。"
"""

import json
import sys
import zipfile

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import bert_keras as bk

model, train, dev, output, text = sys.argv[1:]
# bert-base-chinese has no capitals in its vocabulary, so without `lowercase` it reads "IBM" as [UNK].
tagger = bk.finetune("tagging", model, train, dev, f"{output}/model", crf=True, lowercase=True)
path = bk.export.tflite(tagger, f"{output}/ner.tflite", quantize="int8", data=dev)

# The rest is what an app does. It needs no TensorFlow and no tokenizer.
labels = json.loads(zipfile.ZipFile(path).read("entity_label.json"))
found = Interpreter(str(path)).get_signature_runner("serving_default")(text=np.frombuffer(text.encode(), np.uint8))
for index in range(found["num_entities"][0]):
    label, start, end = (found[f"entity_{field}"][0, index] for field in ("label_id", "start", "end"))
    print(labels[label], text[start:end])
