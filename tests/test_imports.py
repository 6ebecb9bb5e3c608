"""What `lint-imports` cannot say of packages: no module imports itself by any way round, even for types alone."""

import graphlib

import grimp


def test_no_circle_of_imports():
    graph = grimp.build_graph("bert_keras", "bert_keras_runtime", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(imports["bert_keras.tasks.base.network"]) > 5
    graphlib.TopologicalSorter(imports).prepare()  # It raises an error that names the circle.
