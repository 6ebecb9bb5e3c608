from bert_keras.cli.main import main

main()
