"""The peers: a bare encoder in PyTorch, ONNX Runtime or OpenVINO, given token ids."""

import os
import re
from collections.abc import Callable
from pathlib import Path

import torch
from transformers import AutoModel

Batch = dict[str, torch.Tensor]
Engine = Callable[[Batch], object]
INPUTS = ["input_ids", "attention_mask"]
# With padding in it, a traced graph keeps its mask.
EXAMPLE = torch.full((2, 4), 7), torch.tensor([[1, 1, 1, 1], [1, 1, 0, 0]])
CALIBRATION_BATCHES = 4


def device_of(name: str) -> str:
    """Only PyTorch is run on a GPU."""
    return "cuda" if torch.cuda.is_available() and name.startswith(("torch", "train")) else "cpu"


def start(name: str, encoder: str, exports: Path, threads: int, batches: list[Batch]) -> Engine:
    """`batches` are those that it will be given, on which a static quantisation is calibrated."""
    torch.set_num_threads(threads)
    kind, precision = name.split("-")
    if kind == "onnx":
        return onnx_engine(encoder, exports, threads)
    if kind == "openvino":
        return openvino_engine(encoder, precision == "int8", threads, batches)
    network = Encoder(encoder).to(device_of(name))
    if kind == "train":
        return training_engine(network, device_of(name), precision == "bf16")
    network.to(torch.bfloat16 if precision == "bf16" else torch.float32).eval().requires_grad_(False)

    def infer(batch: Batch) -> object:
        with torch.inference_mode():
            return network(**batch)

    return infer


class Encoder(torch.nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.layers = AutoModel.from_pretrained(name, dtype=torch.float32)
        self.layers.pooler = None

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.layers(input_ids=input_ids, attention_mask=attention_mask)[0]


def training_engine(network: Encoder, device: str, bf16: bool) -> Engine:
    # spanstream leaves the embeddings as they are too.
    network.train().layers.embeddings.requires_grad_(False)
    learning = [weight for weight in network.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(learning, lr=1e-5, fused=True)

    def learn(batch: Batch) -> None:
        optimiser.zero_grad()
        with torch.autocast(device, dtype=torch.bfloat16, enabled=bf16):
            hidden = network(**batch)
        # Any loss does that is cheap and reaches every layer.
        hidden[:, :, 0].float().pow(2).mean().backward()
        optimiser.step()

    return learn


def arrays(batch: Batch) -> dict[str, object]:
    return {name: batch[name].numpy() for name in INPUTS}


def onnx_engine(encoder: str, exports: Path, threads: int) -> Engine:
    import onnxruntime

    model = exports / f"{re.sub(r'[^A-Za-z0-9.-]', '_', encoder)}-{onnxruntime.__version__}.int8.onnx"
    if not model.exists():
        export(encoder, model)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda batch: session.run(None, arrays(batch))


def export(encoder: str, model: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    model.parent.mkdir(parents=True, exist_ok=True)
    plain, partial = model.with_suffix(".f32"), model.with_suffix(".partial")
    axes = dict.fromkeys(INPUTS, {0: "texts", 1: "tokens"})
    torch.onnx.export(
        Encoder(encoder).eval(), EXAMPLE, plain, input_names=INPUTS, dynamic_axes=axes, opset_version=17, dynamo=False
    )
    quantize_dynamic(plain, partial)
    plain.unlink()
    partial.rename(model)


def openvino_engine(encoder: str, int8: bool, threads: int, batches: list[Batch]) -> Engine:
    # With these set, neither package sends usage statistics.
    os.environ |= {"CI": "true", "NNCF_CI": "1"}
    import nncf
    import openvino

    core = openvino.Core()
    axes = {0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO}
    program = torch.export.export(Encoder(encoder).eval(), EXAMPLE, dynamic_shapes=dict.fromkeys(INPUTS, axes))
    model = openvino.convert_model(program)
    settings: dict[str, object] = {"INFERENCE_NUM_THREADS": threads, "ENABLE_HYPER_THREADING": True}
    if int8:
        sample = nncf.Dataset([arrays(batch) for batch in batches[:: max(1, len(batches) // CALIBRATION_BATCHES)]])
        # Correcting the biases takes long, and changes no speed.
        advanced = nncf.AdvancedQuantizationParameters(disable_bias_correction=True)
        model = nncf.quantize(model, sample, model_type=nncf.ModelType.TRANSFORMER, advanced_parameters=advanced)
    elif "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        settings["INFERENCE_PRECISION_HINT"] = "bf16"
    else:
        raise SystemExit("this CPU has no bf16")
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda batch: request.infer(arrays(batch), share_inputs=True, share_outputs=True)
