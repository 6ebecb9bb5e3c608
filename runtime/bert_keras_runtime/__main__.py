"""python -m bert_keras_runtime serve --model FILE.tflite, or predict --model FILE.tflite TEXT..."""

import argparse
import functools
import sys

import bert_keras_runtime
from bert_keras_runtime.json_lines import print_lines


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bert_keras_runtime", description=bert_keras_runtime.__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    serve = commands.add_parser("serve", help="Answer over HTTP. A key may be set in BERT_KERAS_API_KEY.")
    serve.add_argument(
        "--host", default=argparse.SUPPRESS, help="Default: 127.0.0.1, which only this machine can reach."
    )
    serve.add_argument("--port", type=int, default=argparse.SUPPRESS, help="Default: 8501.")
    serve.add_argument("--threads", type=int, help="Default: the cores that this process is allowed.")
    predict = commands.add_parser("predict", help="Print a line of JSON for each text.")
    predict.add_argument("texts", nargs="+")
    for command in (serve, predict):
        command.add_argument("--model", required=True, help="A .tflite file that takes raw text.")
    return parser


def main() -> None:
    options = vars(_parser().parse_args())
    try:
        if options.pop("command") == "serve":
            from bert_keras_runtime.server import listening

            load = functools.partial(bert_keras_runtime.load, threads=options.pop("threads"))
            listening.serve(options.pop("model"), load, **options)
            return
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
        print_lines(bert_keras_runtime.load(options["model"]).stream(options["texts"]))
    except bert_keras_runtime.InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
