"""Tiny random image models in a folder."""

from pathlib import Path

import pandas as pd
import pytest
import torch
import transformers
from diffopt.tasks.knn import BackboneImageData
from PIL import Image
from task_commands import fit_and_predict
from torch.testing import assert_close


def saved_backbone(kind="resnet"):
    if kind == "resnet":
        model = transformers.ResNetModel(transformers.ResNetConfig(embedding_size=4, hidden_sizes=[6], depths=[1]))
    else:
        sizes = {"hidden_size": 6, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 4}
        model = transformers.ViTModel(transformers.ViTConfig(image_size=8, patch_size=4, **sizes), False)
    model.save_pretrained("tiny")
    transformers.ViTImageProcessorPil(size={"height": 8, "width": 8}).save_pretrained("tiny")
    return model.eval()


@pytest.fixture
def pictures():
    for label, level in (("dark", 30), ("light", 220)):
        Path("pictures", label).mkdir(parents=True)
        for number in range(20):
            Image.new("L", (9, 9), level + number).save(f"pictures/{label}/{number}.png")


@pytest.mark.parametrize("kind", ["resnet", "vit"])
def test_vectors_are_the_backbones_also_after_its_weights_change(kind):
    images = torch.randint(256, (40, 3, 8, 8), dtype=torch.uint8)
    for _ in range(2):
        outputs = saved_backbone(kind)(images / 127.5 - 1)
        expected = outputs.pooler_output.flatten(1) if kind == "resnet" else outputs.last_hidden_state.mean(1)
        assert_close(BackboneImageData(backbone="tiny").as_inputs(images).flatten(1), expected)


def test_an_image_passes_the_backbone_once(pictures, monkeypatch):
    saved_backbone("vit")
    first = BackboneImageData(file="pictures", backbone="tiny").splits
    monkeypatch.delattr(transformers.ViTModel, "forward")
    other_fold = BackboneImageData(file="pictures", backbone="tiny", fold=1).splits
    assert other_fold.test[0].shape == first.test[0].shape == (8, 6, 1, 1)


def test_a_model_trains_on_the_vectors_and_predicts_from_images(pictures):
    saved_backbone()
    flags = "--data.file=pictures", "--data.backbone=tiny", "--model.k=3", "--trainer.max_epochs=1"
    assert fit_and_predict("knn-pretrained", *flags, inputs="pictures/light")["class"].tolist() == ["light"] * 20


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"flip": True}, "cannot apply"), ({"file": "rows.csv"}, "needs images"), ({"backbone": "pictures"}, "no folder")],
)
def test_mistakes_are_named(pictures, settings, message):
    pd.DataFrame({"x": range(9), "y": 1}).to_csv("rows.csv")
    with pytest.raises(ValueError, match=message):
        BackboneImageData(**{"file": "pictures"} | settings).load()
