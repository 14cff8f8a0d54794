"""kNN: the vote, the baselines, the encoders and the image sources."""

import io
import pickle
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from diffopt.tasks.cli import main
from diffopt.tasks.core.images.augmentation import shifted, warped
from diffopt.tasks.core.networks import image_network
from diffopt.tasks.knn import ImageData
from diffopt.tasks.readers.images import read_cifar10, read_idx, read_image_folder
from diffopt.tasks.study import compare
from PIL import Image
from sklearn.neighbors import KNeighborsClassifier


def test_baselines():
    methods = {
        "pixels": {"encoder": "pixels", "k": 1, "trainer.max_epochs": 0},
        "cross-entropy": {"objective": "classes", "solver": None, "loss": "CrossEntropyLoss", "trainer.max_epochs": 8},
    }
    pixels, cross_entropy = compare({"task": "knn-digits", "methods": methods, "seeds": 1, "folds": None}, "out")[
        "score"
    ]
    train, _, test, _ = ImageData().splits
    reference = KNeighborsClassifier(1).fit(train[0].flatten(1).float(), train[1])
    assert pixels == pytest.approx(reference.score(test[0].flatten(1).float(), test[1]))
    assert cross_entropy > 0.93


@pytest.mark.parametrize("encoder", ["mlp", "conv", "resnet18"])
@pytest.mark.parametrize("shape", [(1, 8, 8), (1, 28, 28), (3, 33, 21)])
def test_encoders_take_any_size(encoder, shape):
    network = image_network(encoder, {"shape": shape, "mean": [0.0] * shape[0], "deviation": [1.0] * shape[0]}, 5)
    assert network(torch.randint(256, (2, *shape), dtype=torch.uint8)).shape == (2, 5)


def test_shifts_cover_every_offset():
    images = torch.zeros(200, 1, 5, 5)
    images[:, :, 2, 2] = 1
    moved = shifted(images, 1, torch.Generator().manual_seed(0))
    assert {tuple(spot[2:]) for spot in moved.nonzero().tolist()} == {(y, x) for y in (1, 2, 3) for x in (1, 2, 3)}


def test_warps_stay_within_their_reach():
    images = torch.zeros(500, 1, 21, 41)
    images[:, :, 10, 30] = 1  # Ten pixels right of the centre.
    for warp, shift, reach in ((0.0, 2, 2.0), (0.1, 0, 10 / 0.9 - 10)):
        weights = warped(images, warp, shift, torch.Generator().manual_seed(0)).sum(2)[:, 0]
        moved = (weights @ torch.arange(41.0) / weights.sum(1) - 30).abs().max()
        assert moved == pytest.approx(reach, abs=0.2)


def test_a_folder_of_images_trains_and_predicts():
    for label, level in (("dark", 30), ("light", 220)):
        Path("pictures", label).mkdir(parents=True)
        for number in range(12):
            picture = Image.new("L", (9 + number, 9), level + number).convert(["L", "RGB", "P", "RGBA"][number % 4])
            picture.save(f"pictures/{label}/{number}.png")
    Path("pictures/dark/notes.txt").write_text("not an image")
    assert main(["fit", "--config=knn-digits", "--data.file=pictures", "--trainer.max_epochs=2"]) == 0
    checkpoint = next(Path().rglob("*.ckpt"))
    assert main(["predict", f"--ckpt_path={checkpoint}", "--data.file=pictures/light"]) == 0
    table = pd.read_csv("predictions.csv")
    assert table["class"].tolist() == ["light"] * 12
    assert table["input"][0] == "0.png"

    Path("pictures/dark/torn.png").write_bytes(b"\x89PNG")
    with pytest.raises(ValueError, match=r"dark/torn\.png"):
        read_image_folder("pictures")


def test_cifar_batches():
    pixels = np.random.default_rng(0).integers(256, size=(3, 3072), dtype=np.uint8)
    parts = {
        "test_batch": {"data": pixels[2:], "labels": [1]},
        "data_batch_1": {"data": pixels[:2], "labels": [0, 1]},
        "batches.meta": {"label_names": ["cat", "dog"]},
    }
    with tarfile.open("cifar.tar.gz", "w:gz") as archive:
        for name, part in parts.items():
            member, content = tarfile.TarInfo(f"cifar-10-batches-py/{name}"), pickle.dumps(part, 2)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    found = read_cifar10(Path("cifar.tar.gz"))
    assert np.array_equal(found.images.flatten(1), pixels)
    assert found.is_test.tolist() == [False, False, True]


def test_a_truncated_idx_file_is_named():
    Path("labels").write_bytes(b"\0\0\x08\x01\0\0\0\x03ab")
    with pytest.raises(ValueError, match="holds 2 bytes"):
        read_idx(Path("labels"))


def test_real_images(real_data):
    train, validation, test, schema = ImageData(dataset="mnist").splits
    assert (len(train[0]) + len(validation[0]), test[1][:3].tolist(), schema["shape"]) == (
        60_000,
        [7, 2, 1],
        [1, 28, 28],
    )
    _, _, test, schema = ImageData(file=str(real_data / "cifar10-sample.tar.gz")).splits
    assert (len(test[0]), schema["classes"][0], schema["shape"]) == (1000, "airplane", [3, 32, 32])
