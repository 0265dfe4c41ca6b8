import numpy as np
import torch
from numpy.testing import assert_allclose
from PIL import Image
from transformers import AutoModel, BitImageProcessorPil

from dreamtraj_configs import get_config
from feature_export.backbone import Query, load_backbone


def test_the_readout_is_the_stock_models_patch_mean_in_every_frame():
    config = get_config("paper:dinov2", {"export.pooling": "scene"})
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (300, 300, 3), np.uint8))
    texts = ["pour the water", "tip the water out", "close the laptop"]
    readouts = load_backbone(config).read([Query(image, text, None) for text in texts])

    processor = BitImageProcessorPil.from_pretrained(config.export.weights, size={"shortest_edge": 224})
    with torch.no_grad():
        stock = AutoModel.from_pretrained(config.export.weights)
        layers = stock(**processor(image, return_tensors="pt"), output_hidden_states=True).hidden_states
    expected = torch.cat([layers[block + 1][0, 1:].mean(0) for block in (0, 5, 11)])
    assert_allclose(readouts[0].hidden, expected.expand(13, -1), atol=1e-3)
    assert not readouts[0].motion.any()
    pour, tip, close = (readout.text for readout in readouts)
    assert pour.shape == (768,)
    assert np.linalg.norm(pour - tip) < np.linalg.norm(pour - close)
