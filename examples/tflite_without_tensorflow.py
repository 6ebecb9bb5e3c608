"""Classifies a text with nothing but ai-edge-litert and NumPy.

python tflite_without_tensorflow.py MODEL.tflite "Some text"
"""

import sys
import zipfile

import numpy as np
from ai_edge_litert.interpreter import Interpreter

path, text = sys.argv[1:]
labels = zipfile.ZipFile(path).read("labels.txt").decode().split("\n")
classify = Interpreter(path).get_signature_runner("serving_default")
answer = classify(text=np.frombuffer(text.encode(), np.uint8))
print(labels[answer["label_id"][0]], answer["score"][0])
