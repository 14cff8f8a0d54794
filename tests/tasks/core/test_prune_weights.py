import lightning
import pytest
import torch
from diffopt.tasks import PruneWeights
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader

INPUTS = torch.randn(32, 8, generator=torch.Generator().manual_seed(0))
BATCHES = DataLoader(INPUTS, batch_size=8)


class Autoencoder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.encoder, self.decoder, self.errors = nn.Linear(8, 5), nn.Linear(5, 8), []

    def training_step(self, inputs):
        return (self.decoder(self.encoder(inputs)) - inputs).square().mean()

    def validation_step(self, inputs):
        self.errors.append(self.training_step(inputs))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.05)

    def kept(self):
        return int(self.encoder.weight.count_nonzero() + self.decoder.weight.count_nonzero())


def fit(*callbacks, ckpt_path=None, max_epochs=5):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 0}
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=max_epochs,
        accumulate_grad_batches=2,
        callbacks=[pruning := PruneWeights(0.75), *callbacks],
        enable_checkpointing=bool(callbacks),
        **quiet,
    )
    trainer.fit(model := Autoencoder(), BATCHES, DataLoader(INPUTS, batch_size=32), ckpt_path=ckpt_path)
    assert pruning.pruner.steps_taken == 10
    return model


def test_every_checkpoint_is_the_validated_pruned_model_and_resumes():
    unbroken = fit(ModelCheckpoint("all", "{epoch}", save_top_k=-1))
    assert unbroken.kept() == 20
    for epoch in (1, 3):
        opened = Autoencoder.load_from_checkpoint(path := f"all/epoch={epoch}.ckpt")
        assert opened.kept() == 20
        torch.testing.assert_close(opened.training_step(INPUTS), unbroken.errors[epoch])
        torch.testing.assert_close(fit(ckpt_path=path).state_dict(), unbroken.state_dict(), rtol=0, atol=0)


def test_endless_training_is_refused():
    with pytest.raises(ValueError, match=r"set trainer\.max_epochs or trainer\.max_steps"):
        fit(max_epochs=-1)
