"""The linear heads, their cross-validation, and near-copies, on made-up vectors and texts."""

import random
import string

import numpy as np
import pytest
import scipy.special
from sklearn.linear_model import LogisticRegression

from bert_keras.data import near_copies
from bert_keras.finetuning import cross_validation, head_update, linear_heads
from bert_keras.finetuning.cross_validation import Problem
from bert_keras.finetuning.later_life import Past
from bert_keras.finetuning.linear_heads import Rows

LABELS, WIDTH = 6, 24
CENTERS = np.random.default_rng(0).normal(size=(LABELS, WIDTH))


def clusters(labels, seed):
    return (CENTERS[labels] + 0.6 * np.random.default_rng(seed).normal(size=(len(labels), WIDTH))).astype("f")


def problem_of(vectors, labels, groups=None):
    rows = Rows(vectors, np.eye(LABELS, dtype="f")[labels], np.ones(len(labels), "f"))
    groups = np.arange(len(labels)) if groups is None else groups
    return Problem(rows, groups, rows.where(np.zeros(len(labels), bool)), are_exclusive=True)


def test_logistic_regression_equals_scikit_learns():
    labels = np.arange(120) % LABELS
    vectors = clusters(labels, 1)
    ours = linear_heads.logistic(problem_of(vectors, labels).rows, True, freedom=5).logits(vectors)
    centered = vectors - vectors.mean(0)
    scaled = centered / np.linalg.norm(centered, axis=1).mean()
    theirs = LogisticRegression(C=5).fit(scaled, labels).predict_proba(scaled)
    np.testing.assert_allclose(scipy.special.softmax(ours, axis=1), theirs, atol=0.02)


@pytest.mark.parametrize("wrong", [0, 18])
def test_wrong_labels_are_doubted_and_right_ones_are_not(wrong):
    truth = np.arange(180) % LABELS
    given = np.where(np.arange(180) < wrong, (truth + 1 + np.arange(180) // LABELS) % LABELS, truth)
    fit = cross_validation.fit(problem_of(clusters(truth, 1), given))
    assert np.flatnonzero(fit.doubt > 0.5).tolist() == list(range(wrong))
    assert np.mean(fit.head.logits(clusters(truth, 2)).argmax(1) == truth) > 0.98


def test_copies_in_one_group_cannot_vouch_for_each_other():
    draw = np.random.default_rng(0)
    vectors, labels = np.tile(draw.normal(size=(30, 40)).astype("f"), (4, 1)), np.tile(np.arange(30) % LABELS, 4)

    def accuracy(groups):
        return np.mean(cross_validation.fit(problem_of(vectors, labels, groups)).logits.argmax(1) == labels)

    assert accuracy(np.tile(np.arange(30), 4)) < 0.45 < 0.8 < accuracy(draw.permutation(120))


def test_an_update_learns_a_new_label_and_a_correction_and_keeps_the_labels_that_it_lacks():
    old = np.arange(150) % (LABELS - 1)
    old_head = cross_validation.fit(problem_of(clusters(old, 1), old)).head
    labels = np.array([0, LABELS - 1] * 20)
    vectors = clusters(labels, 2)
    vectors[0] = clusters([1], 3)[0]  # The user has moved this one from the label 1 to the label 0.
    is_seen = np.arange(40) == 0
    past = Past(is_seen, is_repeated=np.zeros(40, bool), is_known=True)
    head = head_update.fit(problem_of(vectors, labels), old_head, np.arange(LABELS) < LABELS - 1, past).head
    assert head.logits(vectors[:1]).argmax() == 0
    truth = np.arange(300) % LABELS
    assert np.mean(head.logits(clusters(truth, 4)).argmax(1) == truth) > 0.9


def test_near_copies_are_found_among_many_texts_in_either_script():
    draw = random.Random(0)
    alphabets = [string.ascii_lowercase + " " * 5, [chr(0x4E00 + n) for n in range(500)]] * 1500
    texts = ["".join(draw.choices(alphabet, k=60)) for alphabet in alphabets]
    copies = [f"RE: {text.upper()}!! 谢谢" for text in texts[:200]]
    numbers = near_copies.groups(3200, near_copies.pairs(near_copies.sketches(texts + copies)))
    assert (numbers[3000:] == numbers[:200]).all()
    assert len(set(numbers)) == 3000


def test_sketches_never_change_since_model_folders_hold_them():
    assert near_copies.sketches(["Where is my card?"])[0, :6].tolist() == [107, 110, 156, 112, 210, 225]
