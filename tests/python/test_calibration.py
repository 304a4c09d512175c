"""The calibrator and the meters, against PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import weft
from operands import Operands
from torch.ao.quantization import observer

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.mark.parametrize(
    ("options", "kind", "settings"),
    [
        ({}, observer.MinMaxObserver, {}),
        ({"symmetric": True}, observer.MinMaxObserver, {"qscheme": torch.per_tensor_symmetric}),
        ({"codes": (-8, 7)}, observer.MinMaxObserver, {"quant_min": -8, "quant_max": 7}),
        (
            {"method": "moving_average", "averaging": 0.25},
            observer.MovingAverageMinMaxObserver,
            {"averaging_constant": 0.25},
        ),
        ({"axis": 1}, observer.PerChannelMinMaxObserver, {"ch_axis": 1}),
    ],
)
def test_parameters_are_pytorchs(options, kind, settings):
    calibrator, mixed = weft.Calibrator(**options), weft.Calibrator(method="mse")
    mixed.use_observer("x", **options)
    make, reference = Operands(0), kind(dtype=torch.qint8, **settings)
    for rows in range(1, 12):
        x, exact = make.normal(rows, 3, 5)
        calibrator.observe("x", x)
        mixed.observe("x", x)
        reference(exact.float())
    expected = list(zip(*[part.tolist() for part in reference.calculate_qparams()], strict=True))
    for each in (calibrator, mixed):
        assert [each.parameters("x", channel) for channel in range(each.channels("x"))] == expected


@pytest.mark.parametrize("method", ["percentile", "mse", "entropy"])
def test_histogram_methods_clip_an_outlier(method):
    values = np.random.default_rng(0).standard_normal(200_000)
    values[0] = 20
    calibrator = weft.Calibrator(method=method, symmetric=True, codes=(-8, 7))
    calibrator.observe("x", values)
    low, high = calibrator.range("x")
    assert 1 < -low == high < 10


def test_a_batch_is_kept_whole_or_not_at_all():
    calibrator = weft.Calibrator({"image": [None, 2], "ids": [1]})

    def forward(batch):
        calibrator.observe("doubled", weft.ops.mul(batch["image"], 2))
        return 1 / batch["ids"][0]

    calibrator.add({"image": [[-1.0, 3.0]], "ids": [1]}, forward)
    for batch, error, message in (
        ({"image": [[9.0, 9.0]], "ids": [0]}, ZeroDivisionError, None),
        ({"image": [[9.0, np.nan]], "ids": [1]}, ValueError, "batch 2: input image holds NaN"),
        ({"image": [[9.0]], "ids": [1]}, weft.ShapeError, r"\[any, 2\]"),
        ({"image": [[9.0, 9.0]]}, ValueError, "ids is missing"),
    ):
        with pytest.raises(error, match=message):
            calibrator.add(batch, forward)
    assert (calibrator.batches, calibrator.names, calibrator.range("doubled")) == (1, ["image", "doubled"], (-2, 6))


def test_a_model_shows_its_layers(stories, greedy):
    calibrator, tokens = weft.Calibrator(), greedy["tokens"] * 2
    stories.calibrate(calibrator, tokens)
    logits = stories.logits(tokens).numpy()
    assert calibrator.range(calibrator.names[-1]) == (logits.min(), logits.max())
    assert len(calibrator.names) == 2 * sum(len(each.shape) == 2 for each in stories.info.parameters)


def test_a_tensorrt_cache_is_read_and_written(data, tmp_path):
    source, calibrator = data / "calibration" / "rnnt-trt7200-minmax.cache", weft.Calibrator()
    calibrator.load_cache(source)
    calibrator.save_cache(tmp_path / "cache", version="7200")
    assert (tmp_path / "cache").read_bytes() == source.read_bytes()
    name, bits = source.read_text().splitlines()[1].rsplit(": ", 1)
    assert calibrator.scales()[name] == np.uint32(int(bits, 16)).view(np.float32)
    calibrator.use_scales({name: 0.5})
    assert calibrator.parameters(name) == (0.5, 0)


def test_error_metrics_are_pytorchs():
    make, meter = Operands(1), weft.ErrorMeter()
    pairs = [(make.normal(*shape), make.normal(*shape)) for shape in ([9], [6, 9], [0, 9], [5, 9])]
    for (a, _), (b, _) in pairs[:-1]:
        meter.add(a, b)
    meter.add(pairs[-1][0][0], pairs[-1][1][0], [3, 0, 8, 1])
    with pytest.raises(ValueError, match="token 9"):
        meter.add(np.ones((2, 9)), np.zeros((2, 9)), [0, 9])

    actual, reference = (torch.cat([pair[side][1].reshape(-1, 9) for pair in pairs]) for side in (0, 1))
    error, following = actual - reference, torch.tensor([3, 0, 8, 1])
    expected = {
        "rows": 12,
        "max_error": error.abs().max(),
        "mean_abs_error": error.abs().mean(),
        "mean_error": error.mean(),
        "mse": error.square().mean(),
        "kl": F.kl_div(actual.log_softmax(1), reference.softmax(1), reduction="batchmean"),
        "top1_agreement": (actual.argmax(1) == reference.argmax(1)).double().mean(),
        "perplexity": F.cross_entropy(actual[7:11], following).exp(),
        "reference_perplexity": F.cross_entropy(reference[7:11], following).exp(),
    }
    metrics = meter.metrics()
    assert {name: getattr(metrics, name) for name in expected} == pytest.approx(
        {k: float(v) for k, v in expected.items()}
    )
    assert metrics.exceeded(mse=metrics.mse) == []
    assert [sentence.split()[0] for sentence in metrics.exceeded(max_error=0.1, kl=0)] == ["max_error", "kl"]
    assert repr(metrics).startswith("ErrorMetrics(rows=12, max_error=")


def test_classifier_metrics():
    meter = weft.ClassifierMeter()
    meter.add([[1, 0], [0.5, 1]], [[1, 0], [1, 0.5]])
    metrics, second = meter.metrics(), meter.samples()[1]
    assert (metrics.samples, metrics.mean_mse, metrics.top1_agreement, metrics.worst) == (2, 0.125, 0.5, 1)
    assert (second.mse, second.max_error, second.top1, second.reference_top1) == (0.25, 0.5, 1, 0)
    assert (len(meter.failures()), len(meter.failures(mse=0.1))) == (0, 1)


def test_rounding_metrics_are_pytorchs():
    x, meter = torch.linspace(-2, 2, 1000), weft.RoundingMeter(0.125, 1, (-8, 7))
    meter.add(x)
    error = torch.fake_quantize_per_tensor_affine(x, 0.125, 1, -8, 7) - x
    assert meter.metrics().relative_error == pytest.approx(float(error.norm() / x.norm()))
    assert meter.metrics().clipped_share == int((error.abs() > 0.0625).sum()) / 1000
