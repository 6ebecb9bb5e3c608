"""The demo's data. A language model wrote it for this project, and the topics are model-labelled."""

from pathlib import Path

CORPUS = Path(__file__).with_name("corpus.txt")
TOPICS = Path(__file__).with_name("topics.tsv")
NEW_TEXTS = [
    "Stir the mushrooms into the rice and add a little cheese.",
    "The visitors won the match with a goal in the last minute.",
    "My laptop will not connect to the network since the update.",
    "Expect strong winds and heavy showers along the coast tonight.",
]
