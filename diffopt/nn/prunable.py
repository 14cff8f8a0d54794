"""Which of a model's weights are pruned, and how they are laid out as rows for a solver."""

from dataclasses import dataclass

from torch import Tensor, nn


@dataclass(eq=False)
class Prunable:
    """A weight of a linear or convolution layer.

    Attributes:
        name: Its name among the model's parameters.
        places: Each module that holds it, with its name there. Tied weights have several.
        input_dim: The dimension along which its layer sums, where "2:4" takes its groups.
    """

    name: str
    places: list[tuple[nn.Module, str]]
    input_dim: int

    @property
    def parameter(self) -> nn.Parameter:
        module, name = self.places[0]
        return dict(module.named_parameters(recurse=False, remove_duplicate=False))[name]

    def as_rows(self, group: int | None) -> Tensor:
        """The weights as rows of `group` neighbouring inputs, or with None as one row."""
        weight = self.parameter
        return weight.reshape(1, -1) if group is None else weight.movedim(self.input_dim, -1).reshape(-1, group)

    def from_rows(self, rows: Tensor, group: int | None) -> Tensor:
        """The inverse of `as_rows`."""
        weight = self.parameter
        if group is None:
            return rows.reshape(weight.shape)
        return rows.reshape(weight.movedim(self.input_dim, -1).shape).movedim(-1, self.input_dim)


def _input_dims(layer: nn.Module) -> dict[str, int]:
    if isinstance(layer, nn.MultiheadAttention):
        return dict.fromkeys(("in_proj_weight", "q_proj_weight", "k_proj_weight", "v_proj_weight"), 1)
    if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d):
        return {"weight": 1}
    # Transformers' Conv1D is a linear layer with its weight transposed.
    is_transposed = isinstance(layer, nn.ConvTranspose1d | nn.ConvTranspose2d | nn.ConvTranspose3d)
    return {"weight": 0} if is_transposed or type(layer).__name__ == "Conv1D" else {}


def prunable_weights(model: nn.Module, group: int | None) -> list[Prunable]:
    """Each such weight once, if it takes a gradient and its inputs divide into groups."""
    found: dict[Tensor, Prunable] = {}
    for path, layer in model.named_modules():
        for name, input_dim in _input_dims(layer).items():
            weight, full_name = getattr(layer, name), f"{path}.{name}".lstrip(".")
            if isinstance(weight, nn.UninitializedParameter):
                raise ValueError(f"{full_name} belongs to a lazy layer and has no shape yet; call the model once first")
            if weight is not None and not isinstance(weight, nn.Parameter):
                raise ValueError(
                    f"{full_name} is computed from other parameters, as by weight_norm or torch.nn.utils.prune, so it "
                    "cannot hold zeros. Remove that first."
                )
            if weight is not None and weight.requires_grad and weight.shape[input_dim] % (group or 1) == 0:
                found.setdefault(weight, Prunable(full_name, [], input_dim))
    if not found:
        wanted = f" and has a multiple of {group} inputs" if group else ""
        raise ValueError(f"{type(model).__name__} has no linear or convolution weight that takes a gradient{wanted}")
    for module in model.modules():
        for name, weight in module.named_parameters(recurse=False, remove_duplicate=False):
            if weight in found:
                found[weight].places.append((module, name))
    return list(found.values())
