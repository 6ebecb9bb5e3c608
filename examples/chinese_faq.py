"""Searches a Chinese FAQ by meaning, and ships the search as one file. The questions were written by a language model.

python examples/chinese_faq.py [MODEL]
"""

import sys

import bert_keras as bk

FAQ = [
    {"id": "refund", "text": "退款多久能到账？", "answer": "三到五个工作日内退回原账户。"},
    {"id": "shipping", "text": "下单后什么时候发货？", "answer": "付款后两天内发货。"},
    {"id": "invoice", "text": "可以开发票吗？", "answer": "可以，请在订单页面申请。"},
    {"id": "password", "text": "忘记密码怎么办？", "answer": "在登录页面点击“找回密码”。"},
]

embedder = bk.load(sys.argv[1] if len(sys.argv) > 1 else "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")
index = bk.Index.build(embedder, FAQ, output="runs/chinese_faq")
best = index.search("密码忘了，登录不了", top_k=1)["hits"][0]
print(best["id"], best["answer"])

served = bk.load(bk.export.saved_model(index, "serving/chinese_faq"))  # A raw query in, ids and scores out.
print(served.predict("密码忘了，登录不了")["hits"][0])
