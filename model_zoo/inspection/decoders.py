"""Finding the layers of a network that gives a logit for each pixel, such as a U-Net.

Its last feature map is the segmentation but for one convolution, so a CAM there shows the prediction and not
what it rests on. And with skip connections, no deeper layer carries all the evidence. So `features` is the
bottleneck, as in Seg-Grad-CAM (Vinogradova et al. 2020), and `middle` lies halfway from there to the output.
"""

from math import prod

from torch import nn

from model_zoo.inspection.layers import Grids, Layers, convolutional_grids, find_blocks
from model_zoo.inspection.recording import Recording, is_weighted, upstream
from model_zoo.inspection.taps import is_module


def find_decoder_layers(network: nn.Module, recording: Recording, grids_of: Grids) -> Layers:
    in_head = upstream([recording.logits], is_weighted)
    # The last on each grid counts, but a block's output rather than that of a bare convolution after it.
    values = sorted(recording.values.values(), key=lambda value: (not is_weighted(value.edge), value.order))
    maps = {
        value.names[0]: value
        for value in values
        if value.names and is_module(value.names[0]) and value.is_spread and value.edge not in in_head
        if any(map(is_weighted, upstream([value.edge], is_weighted)))
    }
    # Watching every one in a large volume would take gigabytes.
    last_of_shape = {value.shape: name for name, value in maps.items()}
    maps = {name: value for name, value in maps.items() if name in last_of_shape.values()}
    grids = grids_of([*maps], convolutional_grids(recording, maps))
    last_on_grid = {prod(grids[name]): name for name in maps if name in grids}
    coarsest_first: list[str | None] = [last_on_grid[places] for places in sorted(last_on_grid)]
    coarsest_first = coarsest_first or [None]
    middle = coarsest_first[len(coarsest_first) // 2]
    return Layers(coarsest_first[0], middle, None, find_blocks(network, recording))
