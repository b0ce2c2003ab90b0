import onnx
import pytest

from emll_tvm.graph.importer.conversion import import_model


@pytest.fixture
def imported(tmp_path):
    """Gives the graph of a ModelProto."""

    def graph_of(model, **shapes):
        onnx.save(model, file := tmp_path / "model.onnx")
        return import_model(file, shapes)

    return graph_of
