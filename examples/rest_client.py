"""Asks TF Serving over REST, with the standard library alone.

python rest_client.py localhost:8501 MODEL_NAME "Some text" "More text"
"""

import json
import sys
import urllib.request

address, name, *texts = sys.argv[1:]
body = json.dumps({"signature_name": "json", "instances": [{"text": text} for text in texts]}).encode()
with urllib.request.urlopen(f"http://{address}/v1/models/{name}:predict", body, timeout=30) as response:
    for prediction in map(json.loads, json.load(response)["predictions"]):
        print(prediction["label"], prediction["score"])
