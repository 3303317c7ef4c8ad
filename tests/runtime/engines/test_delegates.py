"""LiteRT's external delegates, with a real one that computes nothing."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest

from edgecap import Captioner, EdgecapError

# With the option take=all it claims every node and counts its runs; with take=none, no node.
SOURCE = """
#include <string.h>
typedef struct { void *init, *free, *prepare, *invoke, *rest[8]; } Kernel;
typedef struct Context {
    void *size; int (*plan)(struct Context *, void **); void *unused[6];
    int (*replace)(struct Context *, Kernel, void *, void *);
} Context;
typedef struct { void *data; int (*prepare)(Context *, void *); void *rest[8]; } Delegate;
int runs;
static int nothing(void) { return 0; }
static int invoke(void) { runs++; return 0; }
static int take(Context *context, void *delegate) {
    void *nodes;
    context->plan(context, &nodes);
    return context->replace(context, (Kernel){0, 0, nothing, invoke}, nodes, delegate);
}
static Delegate all = {0, take}, none = {0, (void *)nothing};
void *tflite_plugin_create_delegate(char **keys, char **values, size_t count, void *report) {
    return count != 1 || strcmp(keys[0], "take") ? 0 : strcmp(values[0], "all") ? &none : &all;
}
void tflite_plugin_destroy_delegate(void *delegate) {}
"""

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("delegate") / "libstand-in.so"
    command = "cc", "-shared", "-fPIC", "-x", "c", "-", "-o", path
    subprocess.run(command, input=SOURCE, text=True, check=True)
    return str(path)


def test_a_delegate_gets_its_options_and_runs_the_backbone(library):
    model = Captioner("shufflenet", provider=f"{library},take=all").model
    size = model.bundle.spec.picture_size
    model.engine.run("backbone", {"pixels": np.zeros((1, size, size, 3), np.uint8)})
    assert ctypes.c_int.in_dll(ctypes.CDLL(library), "runs").value == 1
    assert (model.engine_name, model.provider) == ("litert", f"{library},take=all")


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        (",take=none", "took no part of the backbone"),
        (",colour=blue", "cannot load the LiteRT delegate"),
        (",take", "cannot load the LiteRT delegate"),
        (".absent", "cannot load the LiteRT delegate"),
    ],
)
def test_a_delegate_that_does_not_work_is_never_passed_over(library, ending, message):
    with pytest.raises(EdgecapError, match=message):
        Captioner("shufflenet", provider=library + ending)
