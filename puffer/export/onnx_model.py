"""Any policy's actor as an ONNX model, through torch's exporter."""

import contextlib
import logging
import warnings
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from puffer.errors import BadInput, import_extra
from puffer.policy.architecture import Architecture
from puffer.policy.distribution import Distribution
from puffer.policy.module import Policy, actor_outputs, holding, loaded_policy
from puffer.policy.weights import Weights

EXAMPLE_ROWS = 3  # torch takes a size of 0 or 1 to be fixed
OPSET, IR_VERSION = 18, 8  # the lowest that torch writes, and the file format that came with it


class _Actor(nn.Module):
    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy

    def forward(
        self, obs: Tensor, state: Tensor | None = None, mask: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        net, log_std = self.policy.architecture, self.policy.log_std
        size = self.policy.state_size // len(net.towers)
        remembered = obs.new_zeros(1, 0) if state is None else state[:, :size]
        outputs, memory = actor_outputs(self.policy, obs, remembered)
        chosen = Distribution(net, outputs, log_std, mask).choose(greedy=True)
        actions, following = holding(net, chosen, memory, state, mask)
        return (actions, outputs) if state is None else (actions, outputs, following)


@contextlib.contextmanager
def _without_warnings() -> Iterator[None]:
    """The exporter reports on its own internals, which a user cannot act on."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)


def onnx_model(net: Architecture, weights: Weights) -> bytes:
    import_extra("onnxscript", "onnx")
    policy = loaded_policy(net, weights)
    inputs = {"obs": torch.zeros(EXAMPLE_ROWS, *net.obs_shape)}
    outputs = ["actions", "outputs"]
    if state_size := policy.state_size // len(net.towers) + net.hold_size:
        outputs.append("next_state")
        inputs["state"] = torch.zeros(EXAMPLE_ROWS, state_size)
    if net.masked:
        inputs["mask"] = torch.ones(EXAMPLE_ROWS, net.mask_size, dtype=torch.bool)
    batch = torch.export.Dim("batch")
    try:
        with _without_warnings():
            program = torch.onnx.export(
                _Actor(policy).eval(),
                kwargs=inputs,
                input_names=list(inputs),
                output_names=outputs,
                dynamic_shapes={name: {0: batch} for name in inputs},
                dynamo=True,
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise BadInput(f"torch cannot export {net.settings.network} to ONNX: {reason}") from error
    assert program
    graph = program.model.graph
    if any(value.shape is None or value.shape.is_static(0) for value in graph.inputs):
        raise BadInput(
            f"{net.settings.network} fixes the batch size: in its forward, "
            "write obs.shape[0] for len(obs)"
        )
    program.model.ir_version = IR_VERSION
    for part in (graph, *graph):  # these hold stack traces, with the user's paths
        part.metadata_props.clear()
    content: bytes = program.model_proto.SerializeToString()
    return content
