from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from edgecap import Captioner, EdgecapError
from edgecap.builtin import locate, model_names
from edgecap.runtime.engines.litert_engine import _float_weights
from edgecap.runtime.engines.onnx_weights import float_weights
from edgecap.runtime.model.bundle import read_bundle, write_bundle
from edgecap.runtime.model.spec import GRAPHS

READERS = {"onnx": float_weights, "tflite": _float_weights}
BUILT_IN = [(n, form) for n in model_names() for form in READERS if locate(n, form).is_dir()]


@pytest.mark.parametrize("graph", GRAPHS)
def test_onnx_weights_are_those_that_the_onnx_library_reads(graph):
    content = read_bundle(locate("shufflenet", "onnx")).graphs[graph].content
    tensors = map(numpy_helper.to_array, onnx.load_from_string(content).graph.initializer)
    expected = [tensor.tobytes() for tensor in tensors if tensor.dtype.kind == "f"]
    assert [weights.tobytes() for weights in float_weights(content)] == expected != []


@pytest.mark.parametrize(("name", "form"), BUILT_IN)
def test_the_built_in_bundles_pass_the_check_that_they_are_spared(name, form):
    assert Captioner(locate(name, form)).model.bundle.graphs["backbone"].format == form


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("form", READERS)
def test_one_nan_in_any_graph_is_refused_at_load(form, graph, tmp_path):
    bundle = read_bundle(locate("shufflenet", form))
    content = bundle.graphs[graph].content
    found = [w for w in READERS[form](content) if w.size > 8]
    order = np.random.default_rng(0).permutation(len(found))
    weights = next(found[i] for i in order if content.count(found[i].tobytes()) == 1)
    spoilt = weights.copy()
    spoilt.flat[-1] = np.nan
    file = replace(
        bundle.graphs[graph], source=content.replace(weights.tobytes(), spoilt.tobytes())
    )
    write_bundle(replace(bundle, graphs={**bundle.graphs, graph: file}), tmp_path / "bundle")
    with pytest.raises(EdgecapError, match=f"its {graph} has weights that are NaN"):
        Captioner(tmp_path / "bundle")
