import numpy as np
from hypothesis import given
from hypothesis.extra.numpy import arrays
from skimage.measure import label, regionprops

from edgecap.runtime.events.boxes import clusters


@given(arrays(bool, (8, 16)))
def test_clusters_are_the_connected_components(marked):
    expected = [region.bbox for region in regionprops(label(marked, connectivity=2))]
    found = [np.multiply(box, (16, 8, 16, 8))[[1, 0, 3, 2]] for box in clusters(marked)]
    assert sorted(map(tuple, found)) == sorted(expected)
